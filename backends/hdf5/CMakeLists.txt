find_package(HDF5 1.10.3 REQUIRED COMPONENTS C)
if(HDF5_IS_PARALLEL)
  message(FATAL_ERROR "offrampd is no MPI program and needs a serial HDF5: set HDF5_ROOT to one")
endif()

offramp_module(hdf5
  SOURCES describe.cpp driver.cpp hdf5.cpp id.cpp merge.cpp stored_file.cpp
          virtual.cpp
  USES offramp_interfaces
  PRIVATE HDF5::HDF5)
