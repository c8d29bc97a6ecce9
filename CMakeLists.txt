cmake_minimum_required(VERSION 3.20)
file(STRINGS include/convolt.h version_line REGEX "define CONVOLT_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(convolt VERSION ${version} LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
option(CONVOLT_WERROR "Treat warnings as errors" OFF)
option(CONVOLT_COMMAND "Build the convolt command (needs libjpeg and libpng)" ON)
option(CONVOLT_PYTHON "Build the Python package (needs Python 3.11 or later, with headers)" ON)
option(CONVOLT_TESTS "Build the C tests (where cmocka is found) and the GPU test double" ON)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra $<$<BOOL:${CONVOLT_WERROR}>:-Werror>)
find_package(Threads REQUIRED)
include(GNUInstallDirs)

# The library's code, for the shared and static libraries and for the C tests.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/base/*.c src/graph/*.c src/ops/*.c src/formats/*.c src/passes/*.c src/runtime/*.c
  src/image/*.c src/backends/reference/*.c)
add_library(convolt_objects OBJECT ${core_sources})
target_include_directories(convolt_objects PUBLIC include src)
target_link_libraries(convolt_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
include(src/backends/cpu/backend.cmake)
include(src/backends/gpu/backend.cmake)

add_library(convolt SHARED)
add_library(convolt::convolt ALIAS convolt)
target_link_libraries(convolt PRIVATE convolt_objects)
target_include_directories(convolt PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

if(CONVOLT_COMMAND)
  include(cmake/command.cmake)
endif()
if(CONVOLT_PYTHON)
  include(cmake/python.cmake)
endif()
if(CONVOLT_TESTS)
  include(cmake/tests.cmake)
endif()
