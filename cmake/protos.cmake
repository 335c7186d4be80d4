# The files are compiled as runnel/proto/NAME.proto, so that they never clash with a host's own.
file(GLOB proto_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(file ${proto_files})
  get_filename_component(name ${file} NAME_WE)
  set(stem ${generated}/runnel/proto/${name})
  add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -Irunnel/proto=${PROJECT_SOURCE_DIR}/proto --cpp_out=${generated} ${file}
    DEPENDS ${file} VERBATIM)
  list(APPEND proto_sources ${stem}.pb.cc)
endforeach()

add_library(runnel_protos STATIC ${proto_sources})
# The drop-in for libtensorflow uses the messages of the shared library.
target_include_directories(runnel_protos SYSTEM PUBLIC ${generated})
target_link_libraries(runnel_protos PUBLIC protobuf::libprotobuf)
