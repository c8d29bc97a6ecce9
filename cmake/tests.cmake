# A cmocka program for each tests/c/test_*.c, the test double of the GPU driver, and the program that
# fits the cost profiles.
enable_testing()
include(tests/double/double.cmake OPTIONAL)
include(tests/reliability/reliability.cmake)

add_executable(fit_costs bench/fit_costs.c)
target_link_libraries(fit_costs PRIVATE convolt_objects)

find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka was not found: the C tests are not built")
  return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE convolt_objects ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
endforeach()
