find_package(CLI11 CONFIG REQUIRED)
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(runnel_command ${command_sources})
target_link_libraries(runnel_command PRIVATE runnel runnel_settings absl::cord absl::strings CLI11::CLI11
  nlohmann_json::nlohmann_json)
target_compile_definitions(runnel_command PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
# The work is the library's, so build time matters more than speed.
target_compile_options(runnel_command PRIVATE -O1)
set_target_properties(runnel_command PROPERTIES OUTPUT_NAME runnel)
runnel_unite(runnel_command)
add_dependencies(runnel_command runnel_tpu runnel_gpu)
if(TARGET runnel_mpi)
  add_dependencies(runnel_command runnel_mpi)
endif()
