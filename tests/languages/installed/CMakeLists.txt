# A user's project, which test_fortran.py builds against an installed offramp.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX Fortran)

find_package(offramp REQUIRED)
find_package(MPI REQUIRED COMPONENTS Fortran)
set(examples ${CMAKE_CURRENT_SOURCE_DIR}/../../../examples)

add_executable(gray_scott ${examples}/cpp/gray_scott.cpp)
target_compile_features(gray_scott PRIVATE cxx_std_20)
target_link_libraries(gray_scott PRIVATE offramp::offramp)

add_executable(wave ${examples}/fortran/membrane.f90 ${examples}/fortran/wave.f90)
target_link_libraries(wave PRIVATE offramp::fortran_mpi MPI::MPI_Fortran)
