# Gives runnel::runnel, which is the static library if RUNNEL_STATIC is set, and runnel::testing.
if(TARGET runnel::runnel)
  return()
endif()
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/runnelTargets.cmake)

add_library(runnel::runnel INTERFACE IMPORTED)
if(RUNNEL_STATIC)
  include(${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
  target_link_libraries(runnel::static INTERFACE ${runnel_libraries})
  target_link_libraries(runnel::runnel INTERFACE runnel::static)
else()
  target_link_libraries(runnel::runnel INTERFACE runnel::shared)
endif()

add_library(runnel::testing INTERFACE IMPORTED)
target_link_libraries(runnel::testing INTERFACE runnel::runnel $<TARGET_NAME_IF_EXISTS:GTest::gmock>)
