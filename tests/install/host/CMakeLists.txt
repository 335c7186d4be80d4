# A host with TensorFlow's Protobuf classes of its own, which tests with runnel::testing.
cmake_minimum_required(VERSION 3.22)
project(host CXX)

find_package(GTest CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(runnel CONFIG REQUIRED)

file(GLOB_RECURSE files RELATIVE ${PROTOS} ${PROTOS}/tensorflow/core/framework/*.proto)
list(FILTER files INCLUDE REGEX
  "/(attr_value|full_type|function|graph|graph_debug_info|node_def|op_def|resource_handle|tensor|tensor_shape|types|versions)\\.proto")
string(REPLACE ".proto" ".pb.cc" generated "${files}")
add_custom_command(OUTPUT ${generated} COMMAND protobuf::protoc -I${PROTOS} --cpp_out=. ${files})

add_executable(host_test host.cc ${generated})
target_include_directories(host_test PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(host_test PRIVATE runnel::testing GTest::gmock_main protobuf::libprotobuf)
