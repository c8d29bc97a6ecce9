# The stress program and, in a build with -fsanitize=fuzzer-no-link, the fuzz targets.
function(add_watched_program name)
  add_executable(${name} ${ARGN} tests/reliability/allocator.c tests/reliability/call.c)
  target_include_directories(${name} PRIVATE tests/reliability)
  target_link_libraries(${name} PRIVATE convolt_objects)
  target_link_options(${name} PRIVATE
    "LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free")
endfunction()

add_watched_program(stress tests/reliability/stress.c)
target_link_options(stress PRIVATE "LINKER:--wrap=cv_stack_run,--wrap=cv_program_run")

if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_watched_program(fuzz_onnx tests/fuzz/model.c tests/fuzz/protobuf_mutator.c)
  add_watched_program(fuzz_mnn tests/fuzz/model.c)
  add_watched_program(fuzz_npy tests/fuzz/npy.c cli/npy.c cli/report.c cli/tensors.c cli/text.c)
  target_include_directories(fuzz_npy PRIVATE cli cli/pictures)
  foreach(name fuzz_onnx fuzz_mnn fuzz_npy)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

# Unrolled and instrumented, the CPU's kernels would take many minutes to compile.
if(CMAKE_C_FLAGS MATCHES "-fsanitize")
  get_directory_property(kernel_targets BUILDSYSTEM_TARGETS)
  list(FILTER kernel_targets INCLUDE REGEX "^convolt_kernels_")
  foreach(name IN LISTS kernel_targets)
    target_compile_options(${name} PRIVATE -O0)
  endforeach()
endif()
