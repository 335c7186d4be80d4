# The TPU device is a plugin, which `--device tpu` finds beside the library. PJRT libraries load at run time.
file(GLOB tpu_sources CONFIGURE_DEPENDS src/devices/tpu/*.cc)
add_library(runnel_tpu MODULE ${tpu_sources})
target_link_libraries(runnel_tpu PRIVATE runnel runnel_settings Threads::Threads ${CMAKE_DL_LIBS})
# It only writes text and passes buffers, so size and build time matter more than speed.
target_compile_options(runnel_tpu PRIVATE -O1)
target_link_options(runnel_tpu PRIVATE LINKER:--no-undefined)
runnel_unite(runnel_tpu)
