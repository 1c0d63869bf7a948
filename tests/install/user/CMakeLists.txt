# A user's project, built against an installed offramp by tests/install/test_library.py.
cmake_minimum_required(VERSION 3.22)
project(user C)

find_package(offramp 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE offramp::offramp)
