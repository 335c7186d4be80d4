set(RUNNEL_WILD_CASES "" CACHE FILEPATH "The case file of the wild suite, which is not in the repository")

function(add_conformance name)
  add_test(NAME conformance_${name}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run_suites.py $<TARGET_FILE:runnel_command>
            ${CMAKE_CURRENT_SOURCE_DIR}/cases ${RUNNEL_WILD_CASES} ${ARGN})
  set_tests_properties(conformance_${name} PROPERTIES RUN_SERIAL ON)
endfunction()

add_conformance(optimized --extra=--verify)
add_conformance(portable --extra=--no-optimize)
add_conformance(one_thread "--extra=--threads 1" -k "^(flow|models|wild|reports|data|rebatch|iterator|flowgrad)/")
# A limit above what the processor has changes nothing.
foreach(limit AVX2 portable)
  add_conformance(rewrites_${limit} -k "^(rewrites|edges|reports)/")
  set_tests_properties(conformance_rewrites_${limit} PROPERTIES ENVIRONMENT RUNNEL_MAX_ISA=${limit})
endforeach()
add_conformance(resumed --resume)

add_test(NAME verdicts COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/verdicts.py $<TARGET_FILE:runnel_command>
                               ${CMAKE_CURRENT_SOURCE_DIR}/cases ${RUNNEL_WILD_CASES})
set_tests_properties(verdicts PROPERTIES RUN_SERIAL ON)
