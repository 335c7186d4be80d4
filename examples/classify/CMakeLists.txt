# A project of its own, built against an installed Runnel, or one that it fetches.
cmake_minimum_required(VERSION 3.22)
project(classify CXX)

set(RUNNEL_REPOSITORY "" CACHE STRING "A git URL to fetch Runnel from")
set(RUNNEL_TAG main CACHE STRING "The commit to fetch")
if(RUNNEL_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(runnel GIT_REPOSITORY ${RUNNEL_REPOSITORY} GIT_TAG ${RUNNEL_TAG})
  FetchContent_MakeAvailable(runnel)
else()
  find_package(runnel CONFIG REQUIRED)
endif()

add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE runnel::runnel)
