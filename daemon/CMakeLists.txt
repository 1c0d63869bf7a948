find_package(spdlog REQUIRED)

add_subdirectory(core)
add_subdirectory(config)
add_subdirectory(os)
add_subdirectory(output)
add_subdirectory(peers)
add_subdirectory(server)

add_executable(offrampd main.cpp)
target_link_libraries(offrampd PRIVATE
  offramp_server offramp_codecs offramp_hdf5 offramp_posix $<TARGET_NAME_IF_EXISTS:offramp_uring>
  $<TARGET_NAME_IF_EXISTS:offramp_fabric> CLI11::CLI11)
# Optimising the parser of the command line takes long and gains nothing.
target_compile_options(offrampd PRIVATE -O0)
install(TARGETS offrampd)
