# A host with TensorFlow's Protobuf classes of its own, which tests with runnel::testing.
cmake_minimum_required(VERSION 3.22)
project(host CXX)

find_package(GTest CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(runnel CONFIG REQUIRED)

if(TENSORFLOW_PYTHON)
  set(source --descriptor_set_in=descriptors.pb)
  execute_process(COMMAND ${TENSORFLOW_PYTHON} ${PROJECT_SOURCE_DIR}/descriptors.py ${PROJECT_BINARY_DIR}/descriptors.pb
    OUTPUT_VARIABLE files OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
else()
  set(source -I${PROJECT_SOURCE_DIR})
  set(files tensorflow/core/framework/graph.proto)
endif()
list(TRANSFORM files REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE generated)
add_custom_command(OUTPUT ${generated} COMMAND protobuf::protoc ${source} --cpp_out=. ${files})

add_executable(host_test host.cc ${generated})
target_include_directories(host_test PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(host_test PRIVATE runnel::testing GTest::gmock_main protobuf::libprotobuf)
