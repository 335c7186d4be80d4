# Builds inside Runnel's tree, or by itself against an installed Runnel.
cmake_minimum_required(VERSION 3.22)
project(plugins LANGUAGES CXX)

if(NOT TARGET runnel::runnel)
  find_package(runnel CONFIG REQUIRED)
endif()
add_library(negate_plugin MODULE negate.cc)
target_link_libraries(negate_plugin PRIVATE runnel::runnel)
add_library(cube_plugin MODULE cube.cc)
target_link_libraries(cube_plugin PRIVATE runnel::runnel)
