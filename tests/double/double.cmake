# Stand-ins for the GPU drivers and compilers, built into double/. See README.md here.
enable_language(CXX)
set(double_source ${CMAKE_CURRENT_LIST_DIR})
set(double_output ${CMAKE_BINARY_DIR}/double)

# Sanitizers cannot follow the emulator's stack switches.
function(double_settings target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
endfunction()

add_library(double_card OBJECT ${double_source}/card.cpp ${double_source}/emulator.cpp
  ${double_source}/fibre.cpp ${double_source}/warp_instructions.cpp
  ${double_source}/async_instructions.cpp)
double_settings(double_card)

add_library(double_host_compiler OBJECT ${double_source}/host_compiler.cpp)
double_settings(double_host_compiler)
target_compile_definitions(double_host_compiler PRIVATE
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" DEVICE_HEADERS="${double_source}/device")
# A changed twin makes a new compiler, and so new keys in the kernel cache.
file(GLOB double_twins CONFIGURE_DEPENDS ${double_source}/device/*)
set_source_files_properties(${double_source}/host_compiler.cpp PROPERTIES
  OBJECT_DEPENDS "${double_twins}")

# Modules have no soname, so the real libraries can be in the same process.
function(double_library target folder name source objects)
  add_library(${target} MODULE ${double_source}/${source})
  double_settings(${target})
  target_compile_options(${target} PRIVATE -O1)
  target_link_libraries(${target} PRIVATE ${objects} Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
                                             LIBRARY_OUTPUT_DIRECTORY ${double_output}/${folder})
endfunction()

double_library(double_cuda . cuda driver.cpp double_card)
double_library(double_nvrtc . nvrtc compiler.cpp double_host_compiler)
find_package(JPEG QUIET)
if(JPEG_FOUND)
  double_library(double_nvjpeg . nvjpeg nvjpeg.cpp JPEG::JPEG)
endif()

# Two MUSA SDKs: musa/ has MTRTC, and musa-mcc/ has only mcc.
double_library(double_musa . musa driver.cpp double_card)
double_library(double_mtrtc musa/lib mtrtc compiler.cpp double_host_compiler)
target_compile_definitions(double_musa PRIVATE MUSA)
target_compile_definitions(double_mtrtc PRIVATE MUSA)

add_executable(double_mcc ${double_source}/mcc.cpp)
double_settings(double_mcc)
target_link_libraries(double_mcc PRIVATE double_host_compiler)
set_target_properties(double_mcc PROPERTIES OUTPUT_NAME mcc
                                            RUNTIME_OUTPUT_DIRECTORY ${double_output}/musa-mcc/bin)

# The C tests find the stand-ins here.
target_compile_definitions(convolt_objects INTERFACE DOUBLE_FOLDER="${double_output}")

find_path(CUDA_HEADERS nvrtc.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  add_test(NAME gpu_declarations COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only
    -I${PROJECT_SOURCE_DIR}/src -I${CUDA_HEADERS} ${double_source}/check_declarations.cpp)
endif()
