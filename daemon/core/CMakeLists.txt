offramp_module(core
  SOURCES arena.cpp box.cpp contents.cpp core.cpp crew.cpp description.cpp intake.cpp leader.cpp
          member.cpp pacer.cpp plan.cpp room.cpp run.cpp signals.cpp step.cpp summary.cpp team.cpp
          tiling.cpp tree.cpp waits.cpp
  USES offramp_proto fmt::fmt)
