# runnel-server, if gRPC is installed. The library and the command need none of this.
pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
if(NOT GRPC_FOUND OR NOT GRPC_CPP_PLUGIN)
  return()
endif()

# The library keeps its messages to itself, so the server has the same ones in TensorFlow Serving's package.
set(server_generated ${PROJECT_BINARY_DIR}/generated/server/proto)
foreach(name tensor example)
  file(READ proto/${name}.proto text)
  string(REPLACE "package runnel.proto;" "package tensorflow.serving;" text "${text}")
  file(CONFIGURE OUTPUT ${server_generated}/${name}.proto CONTENT "${text}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS proto/${name}.proto)
endforeach()
foreach(name serving inference)
  configure_file(src/server/proto/${name}.proto ${server_generated}/${name}.proto COPYONLY)
endforeach()
foreach(name tensor example serving inference)
  list(APPEND server_proto_files ${server_generated}/${name}.proto)
  list(APPEND server_proto_sources ${server_generated}/${name}.pb.cc)
endforeach()
list(APPEND server_proto_sources ${server_generated}/serving.grpc.pb.cc ${server_generated}/inference.grpc.pb.cc)
add_custom_command(OUTPUT ${server_proto_sources} DEPENDS ${server_proto_files} VERBATIM
  COMMAND protobuf::protoc -I${generated} --cpp_out=${generated} --grpc_out=${generated}
    --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${server_proto_files})
add_library(runnel_server_protos STATIC ${server_proto_sources})
target_include_directories(runnel_server_protos SYSTEM PUBLIC ${generated})
target_link_libraries(runnel_server_protos PUBLIC protobuf::libprotobuf PkgConfig::GRPC)
target_compile_options(runnel_server_protos PRIVATE -O1)

# All but the sockets, which is what the fuzz targets call.
file(GLOB server_sources CONFIGURE_DEPENDS src/server/*.cc)
list(FILTER server_sources EXCLUDE REGEX "(main|_listener)\\.cc$")
add_library(runnel_server_core STATIC ${server_sources})
target_include_directories(runnel_server_core SYSTEM PUBLIC ${BOOST_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(runnel_server_core PUBLIC runnel runnel_settings runnel_server_protos absl::flags_parse absl::strings ZLIB::ZLIB)
target_compile_definitions(runnel_server_core PUBLIC RUNNEL_VERSION="${PROJECT_VERSION}" BOOST_BEAST_USE_STD_STRING_VIEW)
# Abseil tells a boolean flag by the address of a symbol, which must be the one that its library sees.
set_target_properties(runnel_server_core PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
runnel_unite(runnel_server_core)

add_executable(runnel_server src/server/main.cc src/server/grpc_listener.cc src/server/http_listener.cc)
target_link_libraries(runnel_server PRIVATE runnel_server_core)
target_link_options(runnel_server PRIVATE LINKER:--as-needed)
set_target_properties(runnel_server PROPERTIES OUTPUT_NAME runnel-server)
