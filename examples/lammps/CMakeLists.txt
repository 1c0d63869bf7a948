# LAMMPS must have been built with the MPI that this build uses. Debian's uses Open MPI.
pkg_check_modules(LAMMPS ${OFFRAMP_OPTIONAL} IMPORTED_TARGET liblammps)
if(NOT LAMMPS_FOUND)
  message(STATUS "LAMMPS was not found: its example is left out")
  return()
endif()

offramp_example(lammps_atoms SOURCES lammps_atoms.c USES PkgConfig::LAMMPS)
target_compile_definitions(lammps_atoms PRIVATE LAMMPS_LIB_MPI)
