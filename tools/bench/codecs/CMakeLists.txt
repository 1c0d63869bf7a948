find_package(HDF5 ${OFFRAMP_OPTIONAL} COMPONENTS C)
if(NOT HDF5_FOUND)
  return()
endif()

add_executable(bench_codecs main.cpp hdf5.cpp)
target_link_libraries(bench_codecs PRIVATE offramp_codecs hdf5::hdf5 nlohmann_json::nlohmann_json)
