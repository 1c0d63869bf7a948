offramp_module(core
  SOURCES box.cpp description.cpp
  USES offramp_proto fmt::fmt)
