add_executable(simd4_gradient simd4_gradient.cc)
target_link_libraries(simd4_gradient PRIVATE runnel_settings)

foreach(program reload training_step)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE runnel::runnel)
endforeach()
