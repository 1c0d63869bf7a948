# Each folder with a CMakeLists.txt holds GoogleTest files or programs for the system tests, which
# pytest runs: see tests/conftest.py.

find_package(GTest ${OFFRAMP_OPTIONAL})
if(NOT GTest_FOUND)
  message(STATUS "GoogleTest was not found: the tests are left out")
  return()
endif()
include(GoogleTest)

# offramp_unit_test(NAME SOURCES files... USES targets...)
function(offramp_unit_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  # What a test checks takes no time, but optimising its macros does.
  target_compile_options(${name}_test PRIVATE -O0)
  offramp_unite(${name}_test)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       PROPERTIES TIMEOUT 300)
endfunction()

if(OFFRAMP_CLIENT_ONLY)
  add_subdirectory(unit/client)
  return()
endif()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt unit/*/CMakeLists.txt)
foreach(list_file IN LISTS folders)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
