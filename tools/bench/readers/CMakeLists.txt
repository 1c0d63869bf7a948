# The other end of a stream, one program for each contender, as in ../writers.

add_library(bench_consumer OBJECT consumer.c)
target_compile_definitions(bench_consumer PRIVATE _GNU_SOURCE)
target_link_libraries(bench_consumer PUBLIC bench_field)

add_executable(bench_offramp_reader offramp.c)
target_link_libraries(bench_offramp_reader PRIVATE bench_consumer offramp::offramp)
add_custom_target(bench_readers DEPENDS bench_offramp_reader)

if(TARGET bench_adios2_library)
  add_executable(bench_adios2_reader adios2.c)
  target_link_libraries(bench_adios2_reader PRIVATE bench_consumer bench_adios2_library)
  add_dependencies(bench_readers bench_adios2_reader)
endif()
