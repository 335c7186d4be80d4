add_test(NAME command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command_test.py $<TARGET_FILE:runnel_command>
  $<TARGET_FILE:cube_plugin>)
add_test(NAME batch COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/batch_test.py $<TARGET_FILE:runnel_command>)
add_test(NAME compare COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py $<TARGET_FILE:runnel_command>)
add_test(NAME jax COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/jax_test.py $<TARGET_FILE:runnel_command>)
add_test(NAME limits COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/limits_test.py $<TARGET_FILE:runnel_command>)
add_test(NAME rows COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rows_test.py $<TARGET_FILE:runnel_command>)
