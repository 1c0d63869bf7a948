add_subdirectory(advise)
add_subdirectory(cli)
add_subdirectory(manual)
add_subdirectory(place)
add_subdirectory(selftest)

# These are not installed.
if(OFFRAMP_EXAMPLES OR (BUILD_TESTING AND PROJECT_IS_TOP_LEVEL))
  add_subdirectory(sim)
endif()
if(OFFRAMP_EXAMPLES)
  add_subdirectory(bench)
endif()
