pkg_check_modules(libpng REQUIRED IMPORTED_TARGET libpng)

offramp_unit_test(operators
  SOURCES analyser_test.cpp expression_test.cpp filters_test.cpp support.cpp
  USES offramp_operators fmt::fmt PkgConfig::libpng)
