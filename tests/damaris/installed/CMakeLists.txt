# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.16)
project(user CXX Fortran)
set(CMAKE_CXX_STANDARD 11)

find_package(Damaris 1.9)
if(Damaris_FOUND)
  add_executable(reservoir ../reservoir.cpp)
  target_link_libraries(reservoir damaris)
  add_library(ocean OBJECT ocean.F90)
  target_link_libraries(ocean damaris)
endif()
