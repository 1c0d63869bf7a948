# What filters and analyses share: a step's variables, and expressions over their blocks.
offramp_module(fields
  SOURCES field.cpp view.cpp workbench.cpp
  USES offramp_config offramp_core offramp_expression)

offramp_module(operators
  SOURCES filters.cpp filtering.cpp rows.cpp slabs.cpp
  USES offramp_fields)

foreach(module fields operators)
  target_compile_options(offramp_${module} PRIVATE $<$<CONFIG:Release>:-O3>)
endforeach()
