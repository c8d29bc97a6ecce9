# `cmake --install`: shared and static libraries, the header, the command, and package files.
include(CMakePackageConfigHelpers)

set_target_properties(convolt PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# An archive shows every global name of its objects, hidden or not. So they are joined into one
# object, whose hidden names are then made local.
add_library(convolt_archive STATIC EXCLUDE_FROM_ALL)
target_link_libraries(convolt_archive PRIVATE convolt_objects)
add_custom_command(OUTPUT convolt.o
  COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:convolt_archive> -o convolt.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden convolt.o
  DEPENDS convolt_archive VERBATIM)
add_library(convolt_static STATIC ${PROJECT_BINARY_DIR}/convolt.o)
add_library(convolt::static ALIAS convolt_static)
set_target_properties(convolt_static PROPERTIES
  OUTPUT_NAME convolt EXPORT_NAME static LINKER_LANGUAGE C)
target_include_directories(convolt_static INTERFACE ${public_headers})
target_link_libraries(convolt_static INTERFACE pthread m ${CMAKE_DL_LIBS})

install(TARGETS convolt convolt_static EXPORT convolt)
install(FILES include/convolt.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/convolt)
install(EXPORT convolt NAMESPACE convolt:: FILE convoltConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(convoltConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/convoltConfigVersion.cmake DESTINATION ${package_folder})

# Paths are relative to the file, so that `cmake --install --prefix` can move it.
file(RELATIVE_PATH pkgconfig_to_headers
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/convolt.pc.in convolt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/convolt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(CONVOLT_COMMAND)
  file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(convolt_command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})
  install(TARGETS convolt_command)
endif()
