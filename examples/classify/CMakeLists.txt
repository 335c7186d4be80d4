# A project of its own, built against an installed Runnel.
cmake_minimum_required(VERSION 3.22)
project(classify CXX)

find_package(runnel CONFIG REQUIRED)
add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE runnel::runnel)
