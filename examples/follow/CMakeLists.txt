# One reader in each language. They print the same.

add_executable(follow_c follow.c)
add_executable(follow_cpp follow.cpp)
target_link_libraries(follow_c PRIVATE offramp::offramp)
target_link_libraries(follow_cpp PRIVATE offramp::offramp)

if(TARGET offramp::fortran)
  enable_language(Fortran)
  add_executable(follow_fortran follow.f90)
  offramp_fortran_settings(follow_fortran)
  target_link_libraries(follow_fortran PRIVATE offramp::fortran)
endif()
