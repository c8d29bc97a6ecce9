# The convolt command, which uses the library through convolt.h alone, and its image decoders.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

add_library(convolt_pictures STATIC cli/pictures/picture.c cli/pictures/orientation.c
  cli/pictures/encoders.c cli/pictures/jpeg.c cli/pictures/png.c)
target_include_directories(convolt_pictures PRIVATE include INTERFACE cli/pictures)
target_link_libraries(convolt_pictures PUBLIC JPEG::JPEG PNG::PNG)

# Without its library, a format is still recognised, and its files are reported.
function(add_decoder format headers)
  if(NOT headers OR "${ARGN}" MATCHES NOTFOUND)
    message(STATUS "No library for ${format} was found: the command will not read such files")
    return()
  endif()
  string(TOLOWER ${format} file)
  target_sources(convolt_pictures PRIVATE cli/pictures/${file}.c)
  target_compile_definitions(convolt_pictures PRIVATE WITH_${format})
  target_include_directories(convolt_pictures SYSTEM PRIVATE ${headers})
  target_link_libraries(convolt_pictures PRIVATE ${ARGN})
endfunction()

find_path(WEBP_HEADERS webp/demux.h)
find_library(WEBP_LIBRARY webp)
find_library(WEBP_DEMUX_LIBRARY webpdemux)
add_decoder(WEBP ${WEBP_HEADERS} ${WEBP_DEMUX_LIBRARY} ${WEBP_LIBRARY})
find_package(TIFF 4.5 QUIET)
if(NOT TIFF_FOUND) # an older one may have been
  set(TIFF_INCLUDE_DIRS "")
endif()
add_decoder(TIFF "${TIFF_INCLUDE_DIRS}" TIFF::TIFF)
find_path(STB_HEADERS stb_image.h PATH_SUFFIXES stb)
add_decoder(BMP ${STB_HEADERS})

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(convolt_command ${command_sources})
target_link_libraries(convolt_command PRIVATE convolt convolt_pictures Threads::Threads m)
set_target_properties(convolt_command PROPERTIES OUTPUT_NAME convolt)
