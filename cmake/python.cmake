# The Python package, importable from python/ in the build folder.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Python 3.11 or later with headers was not found: the package is not built")
  return()
endif()
set(package_dir ${PROJECT_BINARY_DIR}/python/convolt)

function(add_extension target name folder library)
  file(GLOB sources CONFIGURE_DEPENDS python/${folder}/*.c)
  add_library(${target} MODULE ${sources})
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030B0000)
  target_link_libraries(${target} PRIVATE ${library} Python::Module)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package_dir})
endfunction()

add_extension(convolt_python _core extension convolt)
# The command's decoders are a module apart, so that the package loads where the codecs are absent.
if(TARGET convolt_pictures)
  add_extension(convolt_python_pictures _pictures pictures convolt_pictures)
endif()

# Links, so that an edit to a Python file needs no build.
set(package_source ${PROJECT_SOURCE_DIR}/python/convolt)
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${package_source}
  ${package_source}/*.py ${package_source}/*.pyi ${package_source}/py.typed)
foreach(name IN LISTS package_files)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package_dir}/${folder})
  file(CREATE_LINK ${package_source}/${name} ${package_dir}/${name} SYMBOLIC)
endforeach()
