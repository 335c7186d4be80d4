add_executable(replay replay.cc)
target_link_libraries(replay PRIVATE runnel_objects)
add_test(NAME differential
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/differential.py $<TARGET_FILE:replay>)
