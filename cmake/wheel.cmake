# A wheel keeps the library, the extension and the command inside the Python package.
# From there the library finds NVIDIA's NVRTC wheel.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set_target_properties(convolt_python PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS convolt convolt_python LIBRARY DESTINATION convolt)

if(CONVOLT_COMMAND)
  set_target_properties(convolt_command PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS convolt_command RUNTIME DESTINATION convolt/bin)
endif()
if(TARGET convolt_pictures)
  install(TARGETS convolt_python_pictures LIBRARY DESTINATION convolt)
endif()

# From .ci/build-wheel, whose wheel carries the codecs.
if(CONVOLT_CODEC_LICENSES)
  install(DIRECTORY ${CONVOLT_CODEC_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
endif()
