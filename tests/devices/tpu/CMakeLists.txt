# These tests fetch two PJRT libraries from PyPI; `ctest -LE pjrt` leaves them out. scripts/prove_tpu runs in
# full the suites of which they run a sample.
set(pjrt ${PROJECT_BINARY_DIR}/pjrt)
set(cpu_pjrt ${pjrt}/cpu/xla_plugins/xla_cpu_pjrt)
set(conformance ${PROJECT_SOURCE_DIR}/tests/conformance)
set(check ${Python3_EXECUTABLE} ${conformance}/check $<TARGET_FILE:runnel_command>)

add_library(faulty_pjrt SHARED faulty_pjrt.cc)
target_link_libraries(faulty_pjrt PRIVATE runnel_settings ${CMAKE_DL_LIBS})

add_executable(tpu_through_pjrt through_pjrt.cc platform.cc state.cc)
runnel_unite(tpu_through_pjrt)
target_link_libraries(tpu_through_pjrt PRIVATE runnel runnel_settings faulty_pjrt GTest::gmock_main ${CMAKE_DL_LIBS})
target_compile_options(tpu_through_pjrt PRIVATE -O0)
target_compile_definitions(tpu_through_pjrt PRIVATE FAULTY_PJRT="$<TARGET_FILE:faulty_pjrt>"
  CUBE_PLUGIN="$<TARGET_FILE:cube_plugin>"
  NEGATE_PLUGIN="$<TARGET_FILE:negate_plugin>" TPU_PLUGIN="$<TARGET_FILE:runnel_tpu>")
add_dependencies(tpu_through_pjrt cube_plugin negate_plugin runnel_tpu runnel_gpu)

add_test(NAME fetch_pjrt COMMAND ${PROJECT_SOURCE_DIR}/scripts/fetch_pjrt ${pjrt} cpu)
set_tests_properties(fetch_pjrt PROPERTIES FIXTURES_SETUP pjrt LABELS pjrt)

function(add_pjrt_test name)
  set(path ${cpu_pjrt}/xla_cpu_pjrt.so)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED pjrt LABELS pjrt
    ENVIRONMENT "TPU_SKIP_MDS_QUERY=1;RUNNEL_PJRT_LIBRARY=${path};RUNNEL_WRAPPED_PJRT=${path}")
endfunction()

function(add_libtpu_test name)
  add_pjrt_test(${name} ${CMAKE_CURRENT_SOURCE_DIR}/with_libtpu ${pjrt} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK libtpu)
endfunction()

add_pjrt_test(tpu_layout Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_layout.py
  ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/src ${cpu_pjrt}/include)
add_pjrt_test(tpu_through_pjrt tpu_through_pjrt)
add_pjrt_test(tpu_conformance ${check} ${conformance}/tpu --extra=--verify)
add_pjrt_test(tpu_conformance_sample ${check} ${conformance}/cases "--extra=--device tpu --verify"
  -k "^(flow|models)/|^jax/.*/0$|^(random|state|image)/(Stateless|Res|Random[US])|/I?R?FFT/|^(math|array|nn|grad)/[A-Z][a-z]*[dl]/|^math/M[a-z]*/special-values")
# libtpu is built for x86-64 alone.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_libtpu_test(tpu_libtpu_sample ${check} ${conformance}/cases "--extra=--device tpu:v5e:2x2"
    -k "^(math|array|nn)/[A-Z][a-z]*d/")
  add_libtpu_test(tpu_compile_command $<TARGET_FILE:runnel_command> compile examples/fashion/model --topology v6e:1x1
    --feed picture=@examples/fashion/sneaker.png)
  set_tests_properties(tpu_compile_command PROPERTIES PASS_REGULAR_EXPRESSION "compiles, and needs [0-9]+ KiB")
endif()
