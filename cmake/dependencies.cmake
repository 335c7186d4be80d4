# Everything comes from the system's packages; scripts/setup installs them on Debian and Ubuntu.
find_package(absl CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(GIF REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)
find_library(SNAPPY_LIBRARY snappy REQUIRED)

add_library(runnel_dependencies INTERFACE)
target_link_libraries(runnel_dependencies INTERFACE
  absl::cord absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::statusor absl::str_format
  absl::strings Eigen3::Eigen GIF::GIF ICU::uc JPEG::JPEG nlohmann_json::nlohmann_json PkgConfig::Highway
  PkgConfig::RE2 PNG::PNG TBB::tbb Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS} ${FARMHASH_LIBRARY}
  ${SNAPPY_LIBRARY})
