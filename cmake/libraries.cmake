# The libraries that Runnel links, as `runnel_libraries`. It is installed too, for those who link Runnel statically.
find_package(absl CONFIG REQUIRED)
find_package(GIF REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
# From release 22 on, only Protobuf's own package knows what it must be linked with. Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(TBB CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(Minizip REQUIRED IMPORTED_TARGET minizip)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(WebP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)
find_library(SNAPPY_LIBRARY snappy REQUIRED)

set(runnel_libraries
  absl::cord absl::hash absl::inlined_vector absl::statusor absl::str_format
  absl::strings GIF::GIF ICU::uc JPEG::JPEG PkgConfig::Highway PkgConfig::Minizip PkgConfig::RE2
  PkgConfig::WebP PNG::PNG protobuf::libprotobuf TBB::tbb
  Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS} ${FARMHASH_LIBRARY} ${SNAPPY_LIBRARY})
