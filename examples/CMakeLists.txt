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

find_package(ICU REQUIRED COMPONENTS uc)
add_executable(embed embed/embed.cc)
target_link_libraries(embed PRIVATE runnel::runnel ICU::uc)
# A stand-in for the model gives the tokens back. scripts/pretrained runs the real one.
add_test(NAME example_embed COMMAND embed echo_ids.pbtxt vocab.txt "Zürich's  CAFÉ!" "東京 unaffable unafford"
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/examples)
set_tests_properties(example_embed PROPERTIES PASS_REGULAR_EXPRESSION "^2 4 5 6 7 8 9 3\n2 10 11 12 13 14 1 3\n$")

add_subdirectory(plugin)
