add_executable(bench_filter main.cpp)
target_link_libraries(bench_filter PRIVATE offramp_operators fmt::fmt)
