# The devices tpu and gpu are one plugin under two names, which `--device` finds beside the library. PJRT libraries load
# at run time.
file(GLOB tpu_sources CONFIGURE_DEPENDS src/devices/tpu/*.cc)
add_library(runnel_pjrt OBJECT EXCLUDE_FROM_ALL ${tpu_sources})
set_target_properties(runnel_pjrt PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(runnel_pjrt PUBLIC runnel runnel_settings Threads::Threads ${CMAKE_DL_LIBS})
# It only writes text and passes buffers, so size and build time matter more than speed.
target_compile_options(runnel_pjrt PRIVATE -O1)
runnel_unite(runnel_pjrt)

foreach(device tpu gpu)
  add_library(runnel_${device} MODULE src/devices/tpu/plugins/${device}.cc)
  target_link_libraries(runnel_${device} PRIVATE runnel_pjrt)
  target_link_options(runnel_${device} PRIVATE LINKER:--no-undefined)
endforeach()
