# Each example is a program on the public API alone, and a test.
add_executable(springs springs/springs.cc)
target_link_libraries(springs PRIVATE runnel::runnel)
add_test(NAME example_springs COMMAND springs)
set_tests_properties(example_springs PROPERTIES PASS_REGULAR_EXPRESSION "spring 3: stiffness 4.000, damping 0.600")

add_executable(finetune finetune/finetune.cc)
target_link_libraries(finetune PRIVATE runnel::runnel)
add_test(NAME example_finetune_clean COMMAND ${CMAKE_COMMAND} -E rm -rf tuned)
add_test(NAME example_finetune
  COMMAND finetune ${CMAKE_CURRENT_SOURCE_DIR}/fashion/model ${CMAKE_CURRENT_SOURCE_DIR}/fashion/sneaker.png tuned)
set_tests_properties(example_finetune_clean PROPERTIES FIXTURES_SETUP no_tuned_model)
set_tests_properties(example_finetune PROPERTIES FIXTURES_REQUIRED no_tuned_model)

add_executable(embed embed/embed.cc)
target_link_libraries(embed PRIVATE runnel::runnel)
add_test(NAME example_embed COMMAND embed ${PROJECT_SOURCE_DIR}/tests/examples/lengths.pbtxt "Zürich" "a cat")
set_tests_properties(example_embed PROPERTIES PASS_REGULAR_EXPRESSION "^7\n5\n$")

add_subdirectory(plugin)
