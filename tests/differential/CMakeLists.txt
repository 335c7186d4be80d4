add_executable(replay replay.cc bounds.cc bound_rules.cc)
target_link_libraries(replay PRIVATE runnel_objects)
runnel_unite(replay)
add_test(NAME differential
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/differential.py $<TARGET_FILE:replay>)
add_test(NAME differential_hard
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/differential.py $<TARGET_FILE:replay> --hard --graphs 2000)
