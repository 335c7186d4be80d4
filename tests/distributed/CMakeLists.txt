add_executable(ranks_program each_rank.cc)
target_compile_options(ranks_program PRIVATE -O0)
target_link_libraries(ranks_program PRIVATE runnel::testing GTest::gmock_main)
add_dependencies(ranks_program runnel_mpi)
add_test(NAME ranks
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/jobs_test.py ${MPIEXEC_EXECUTABLE}
    $<TARGET_FILE:runnel_command> $<TARGET_FILE:ranks_program>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(ranks PROPERTIES PROCESSORS 2)
