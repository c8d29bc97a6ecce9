# The GPU back end: host code, and the kernel sources as text inside the library.
file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
file(GLOB_RECURSE gpu_kernel_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*)

set(gpu_embedded ${CMAKE_CURRENT_BINARY_DIR}/generated/kernel_files.c)
add_custom_command(
  OUTPUT ${gpu_embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_LIST_DIR}/kernels -DOUTPUT=${gpu_embedded}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${gpu_kernel_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Embedding the GPU kernels"
  VERBATIM)
target_sources(convolt_objects PRIVATE ${gpu_sources} ${gpu_embedded})
