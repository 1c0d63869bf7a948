# The C++ face is headers alone, so it comes with the C library's target.

target_include_directories(offramp INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)

install(FILES offramp.hpp offramp_mpi.hpp offramp_reader.hpp TYPE INCLUDE)
install(DIRECTORY offramp TYPE INCLUDE)
