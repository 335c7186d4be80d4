# The plugin for distributed jobs, built if MPI is there. The library finds it beside itself.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  add_library(runnel_mpi MODULE src/distributed/mpi/mpi_transport.cc)
  target_link_libraries(runnel_mpi PRIVATE runnel runnel_settings MPI::MPI_CXX)
  target_link_options(runnel_mpi PRIVATE LINKER:--no-undefined)
  set_target_properties(runnel_mpi PROPERTIES OUTPUT_NAME runnel-mpi INSTALL_RPATH $ORIGIN)
endif()
