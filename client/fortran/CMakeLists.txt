# The modules offramp (offramp::fortran) and offramp_mpi (offramp::fortran_mpi). The libraries are
# static, and their source is installed too, since both they and .mod files are tied to a compiler.

option(OFFRAMP_FORTRAN "Compile the Fortran modules, if there is a Fortran compiler" ON)

set(source ${CMAKE_CURRENT_BINARY_DIR}/offramp.f90)
set(header ${PROJECT_SOURCE_DIR}/client/include/offramp.h)
file(GLOB parts CONFIGURE_DEPENDS module/* templates/*)
add_custom_command(
  OUTPUT ${source}
  COMMAND ${CMAKE_COMMAND} -DHEADER=${header} -DOUTPUT=${source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/generate.cmake
  DEPENDS generate.cmake offramp.f90.in ${parts} ${header}
          ${PROJECT_SOURCE_DIR}/client/include/offramp_reader.h
  VERBATIM)
add_custom_target(offramp_fortran_source ALL DEPENDS ${source})
install(FILES ${source} offramp_mpi.f90 DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/fortran)

if(NOT OFFRAMP_FORTRAN)
  return()
endif()
include(CheckLanguage)
check_language(Fortran)
if(NOT CMAKE_Fortran_COMPILER AND NOT OFFRAMP_REQUIRE_ALL)
  message(STATUS "No Fortran compiler was found: the Fortran modules are left as source")
  return()
endif()
enable_language(Fortran)

# offramp_fortran_settings(TARGET): how each Fortran target of the project is compiled.
function(offramp_fortran_settings target)
  set_target_properties(${target} PROPERTIES
                        Fortran_PREPROCESS OFF
                        Fortran_MODULE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/modules/${target})
  set(options -std=f2008 -pedantic -Wall -Wextra $<$<BOOL:${OFFRAMP_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:Fortran,GNU>:${options}>")
endfunction()

function(offramp_fortran_library name module source needs)
  add_library(offramp_${name} STATIC ${source})
  add_library(offramp::${name} ALIAS offramp_${name})
  offramp_fortran_settings(offramp_${name})
  set_target_properties(offramp_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  get_target_property(modules offramp_${name} Fortran_MODULE_DIRECTORY)
  target_include_directories(offramp_${name} INTERFACE
    $<BUILD_INTERFACE:${modules}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  install(TARGETS offramp_${name} EXPORT offramp-targets)
  install(DIRECTORY ${modules}/ TYPE INCLUDE FILES_MATCHING PATTERN *.mod)
  string(REPLACE _ - package offramp_${name})
  configure_file(offramp-fortran.pc.in ${package}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

offramp_fortran_library(fortran offramp ${source} offramp)
add_dependencies(offramp_fortran offramp_fortran_source)
target_link_libraries(offramp_fortran PUBLIC offramp)
# Some 1,700 procedures only pass their arguments on. Optimising them takes minutes.
target_compile_options(offramp_fortran PRIVATE $<$<Fortran_COMPILER_ID:GNU>:-O0>)

find_package(MPI ${OFFRAMP_OPTIONAL} COMPONENTS Fortran)
if(NOT MPI_Fortran_FOUND OR NOT MPI_Fortran_HAVE_F90_MODULE)
  message(STATUS "MPI's Fortran module was not found: offramp_mpi is left as source")
  return()
endif()
offramp_fortran_library(fortran_mpi offramp_mpi offramp_mpi.f90 offramp-fortran)
# A program that uses it links MPI itself, so the package need not find one.
target_link_libraries(offramp_fortran_mpi PUBLIC offramp_fortran
                                          PRIVATE $<BUILD_INTERFACE:MPI::MPI_Fortran>)
