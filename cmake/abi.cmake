# Programs compile the public headers' layouts and inline functions into themselves. So the library's symbols carry
# a version made from those headers, and the loader refuses a program or a plugin that was built against others.
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS include/runnel/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})
set(public_code "")
foreach(header ${public_headers})
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*|[ \r\n]" "" text "${text}")
  string(APPEND public_code "${text}")
endforeach()
string(SHA1 abi "${public_code}")
string(SUBSTRING ${abi} 0 12 abi)

# Visibility hides all but the API, except for the standard library's templates. This hides those too.
file(CONFIGURE OUTPUT library.map CONTENT [[
RUNNEL_@abi@ {
  global: _ZN6runnel*; _ZNK6runnel*; _ZT[ISV]N6runnel*;
  local: *;
};
]] @ONLY)
