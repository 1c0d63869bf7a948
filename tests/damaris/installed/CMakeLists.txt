# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.16)
project(user CXX)
set(CMAKE_CXX_STANDARD 11)

find_package(Damaris 1.9)
if(Damaris_FOUND)
  add_executable(reservoir ../reservoir.cpp)
  target_link_libraries(reservoir damaris)
endif()
