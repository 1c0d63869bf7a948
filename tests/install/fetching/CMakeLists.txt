# A user's project that takes offramp in by FetchContent, for test_builds.py.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES C CXX Fortran)

include(FetchContent)
FetchContent_Declare(offramp GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(offramp)

include(CTest)
if(NOT BUILD_TESTING)
  message(FATAL_ERROR "offramp has turned this project's tests off")
endif()

set(sources ${CMAKE_CURRENT_SOURCE_DIR}/../user)
add_executable(user_c ${sources}/user.c)
target_link_libraries(user_c PRIVATE offramp::offramp)

add_executable(user_cpp ${sources}/user.cpp)
target_compile_features(user_cpp PRIVATE cxx_std_20)
target_link_libraries(user_cpp PRIVATE offramp::offramp)

add_executable(user_f90 ${sources}/user.f90)
target_link_libraries(user_f90 PRIVATE offramp::fortran)
