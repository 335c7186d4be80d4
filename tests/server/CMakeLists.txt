add_test(NAME server COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/server_test.py)
set_tests_properties(server PROPERTIES FIXTURES_REQUIRED test_tools ENVIRONMENT RUNNEL_SERVER=$<TARGET_FILE:runnel_server>)

# scripts/sanitize_server builds this with libFuzzer. Here it replays the seeds.
add_executable(server_fuzz fuzz.cc)
target_link_libraries(server_fuzz PRIVATE runnel_server_core)
target_compile_options(server_fuzz PRIVATE -O0)
add_test(NAME server_fuzz COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_seeds.py ${CMAKE_CURRENT_BINARY_DIR}/corpus)
set_tests_properties(server_fuzz PROPERTIES FIXTURES_REQUIRED test_tools ENVIRONMENT RUNNEL_SERVER=$<TARGET_FILE:server_fuzz>)
