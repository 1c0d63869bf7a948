find_package(OpenMP ${OFFRAMP_OPTIONAL} COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(STATUS "OpenMP was not found: the example in C++ is left out")
  return()
endif()

add_executable(gray_scott gray_scott.cpp)
target_link_libraries(gray_scott PRIVATE offramp::offramp OpenMP::OpenMP_CXX)
