add_subdirectory(cli)
add_subdirectory(manual)

if(OFFRAMP_EXAMPLES)
  add_subdirectory(bench)
endif()
