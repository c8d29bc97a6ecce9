# Builds the C example against an installed Convolt: cmake -S examples -B build-examples
cmake_minimum_required(VERSION 3.20)
project(classify LANGUAGES C)

find_package(convolt 0.1 REQUIRED)
find_package(PNG REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE convolt::convolt PNG::PNG)

add_executable(classify_static classify.c)
target_link_libraries(classify_static PRIVATE convolt::static PNG::PNG)
