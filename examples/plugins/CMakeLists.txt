add_library(hot_share MODULE hot_share.c)
target_link_libraries(hot_share PRIVATE offramp::offramp)
