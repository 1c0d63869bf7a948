include("${CMAKE_CURRENT_LIST_DIR}/offramp-targets.cmake")
