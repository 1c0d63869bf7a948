offramp_module(advise
  SOURCES advice.cpp model.cpp traces.cpp
  USES offramp_trace
  PRIVATE offramp_config offramp_posix fmt::fmt)
