# Adds the CPU back end to convolt_objects, with its kernels once for each instruction set.
file(GLOB cpu_sources CONFIGURE_DEPENDS
  ${CMAKE_CURRENT_LIST_DIR}/*.c ${CMAKE_CURRENT_LIST_DIR}/layers/*.c
  ${CMAKE_CURRENT_LIST_DIR}/amx/*.c)
file(GLOB cpu_kernels CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.c)
target_sources(convolt_objects PRIVATE ${cpu_sources})

function(add_instruction_set name)
  set(target convolt_kernels_${name})
  add_library(${target} OBJECT ${cpu_kernels})
  target_include_directories(${target} PRIVATE include src)
  target_compile_definitions(${target} PRIVATE
    CV_INSTRUCTION_SET=${name} CV_VECTOR_HEADER="backends/cpu/kernels/vectors/${name}.h")
  # Kernels say where they fuse a multiply with an add, so every path rounds alike.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno
    -fno-trapping-math -fopenmp-simd $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed> ${ARGN})
  target_sources(convolt_objects INTERFACE $<TARGET_OBJECTS:${target}>)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c -mprfchw)
  add_instruction_set(avx512
    -mfma -mprfchw -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()
