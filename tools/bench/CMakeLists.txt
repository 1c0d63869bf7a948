# run.sh is the benchmark's command. docs/performance.md has the method.

add_subdirectory(writers)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/codecs/CMakeLists.txt)
  add_subdirectory(codecs)
endif()
