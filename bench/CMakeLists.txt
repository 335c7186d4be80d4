add_executable(simd4_gradient simd4_gradient.cc)
target_link_libraries(simd4_gradient PRIVATE runnel_settings)

add_executable(reload reload.cc)
target_link_libraries(reload PRIVATE runnel::runnel)
