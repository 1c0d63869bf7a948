add_executable(offramp_command check.cpp control.cpp directory.cpp main.cpp print.cpp run.cpp status.cpp)
target_sources(offramp_command PRIVATE
  daemons.cpp doctor.cpp doctor_node.cpp doctor_slurm.cpp doctor_storage.cpp drain.cpp inspect.cpp
  logs.cpp merge.cpp terminal.cpp top.cpp)
target_link_libraries(offramp_command PRIVATE
  offramp_manual $<TARGET_NAME_IF_EXISTS:offramp_uring> $<TARGET_NAME_IF_EXISTS:offramp_fabric>)
offramp_install_manual(offramp_command offramp)
set_target_properties(offramp_command PROPERTIES OUTPUT_NAME offramp)
target_link_libraries(offramp_command PRIVATE
  offramp_codecs offramp_config offramp_hdf5 offramp_output offramp_placement offramp_posix
  offramp_wire CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(offramp_command PRIVATE OFFRAMP_VERSION="${PROJECT_VERSION}")
# The work is done in the modules. Optimising what is left takes long and gains nothing.
target_compile_options(offramp_command PRIVATE -O0)
target_sources(offramp_command PRIVATE children.cpp)
target_sources(offramp_command PRIVATE slurm.cpp)
target_link_libraries(offramp_command PRIVATE offramp_allocation)
install(TARGETS offramp_command)

add_subdirectory(page)
target_sources(offramp_command PRIVATE report.cpp verdict.cpp watch.cpp)
target_link_libraries(offramp_command PRIVATE offramp_http offramp_page offramp_trace)
