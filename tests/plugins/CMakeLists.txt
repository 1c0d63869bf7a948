add_library(test_plugins MODULE plugins.c)
target_link_libraries(test_plugins PRIVATE offramp::offramp)
