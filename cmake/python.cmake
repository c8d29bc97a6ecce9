# The Python package, importable from python/ in the build folder.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Python 3.11 or later with headers was not found: the package is not built")
  return()
endif()
set(package_dir ${PROJECT_BINARY_DIR}/python/convolt)

file(GLOB extension_sources CONFIGURE_DEPENDS python/extension/*.c)
add_library(convolt_python MODULE ${extension_sources})
target_compile_definitions(convolt_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(convolt_python PRIVATE convolt Python::Module)
set_target_properties(convolt_python PROPERTIES
  PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package_dir})

# Links, so that an edit to a Python file needs no build.
file(MAKE_DIRECTORY ${package_dir})
file(GLOB package_files CONFIGURE_DEPENDS python/convolt/*.py python/convolt/*.pyi
  python/convolt/py.typed)
foreach(path IN LISTS package_files)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package_dir}/${name} SYMBOLIC)
endforeach()
