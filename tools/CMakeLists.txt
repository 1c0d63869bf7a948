add_subdirectory(cli)

if(OFFRAMP_EXAMPLES)
  add_subdirectory(bench)
endif()
