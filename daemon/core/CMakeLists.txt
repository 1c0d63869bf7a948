offramp_module(core
  SOURCES arena.cpp box.cpp contents.cpp core.cpp description.cpp intake.cpp pacer.cpp room.cpp
          run.cpp step.cpp tiling.cpp waits.cpp
  USES offramp_proto fmt::fmt)
