add_subdirectory(advise)
add_subdirectory(cli)
add_subdirectory(manual)
add_subdirectory(place)
add_subdirectory(sim)

if(OFFRAMP_EXAMPLES)
  add_subdirectory(bench)
endif()
