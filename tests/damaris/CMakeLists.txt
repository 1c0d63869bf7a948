# The programs that tests/system/test_damaris*.py run.

if(NOT TARGET offramp_damaris)
  return()
endif()
find_package(MPI REQUIRED COMPONENTS C)
if(OFFRAMP_SANITIZE)
  set(mpi_leaks ${PROJECT_SOURCE_DIR}/tests/support/mpi_leaks.c)
endif()

add_executable(damaris_player player.c ${mpi_leaks})
target_compile_definitions(damaris_player PRIVATE _GNU_SOURCE)
set_target_properties(damaris_player PROPERTIES ENABLE_EXPORTS ON)
add_executable(damaris_reservoir reservoir.cpp ${mpi_leaks})
foreach(target IN ITEMS damaris_player damaris_reservoir)
  target_link_libraries(${target} PRIVATE offramp_damaris)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_library(damaris_actions MODULE actions.c)
