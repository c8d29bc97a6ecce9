# The convolt command. It uses the library through convolt.h alone.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(convolt_command ${command_sources})
target_link_libraries(convolt_command PRIVATE convolt JPEG::JPEG PNG::PNG Threads::Threads m)
set_target_properties(convolt_command PROPERTIES OUTPUT_NAME convolt)
