# Everything comes from the system's packages; scripts/setup installs them on Debian and Ubuntu.
include(${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
find_package(Eigen3 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(tsl-robin-map CONFIG REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/random/sobol.hpp REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

add_library(runnel_dependencies INTERFACE)
target_include_directories(runnel_dependencies SYSTEM INTERFACE
  ${BOOST_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(runnel_dependencies INTERFACE
  ${runnel_libraries} Eigen3::Eigen nlohmann_json::nlohmann_json tsl::robin_map)
