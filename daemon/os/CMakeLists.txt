pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)

offramp_module(os
  SOURCES directory_lock.cpp handles.cpp process.cpp report.cpp workers.cpp
  USES offramp_proto Threads::Threads
  PRIVATE fmt::fmt)

offramp_module(placement SOURCES placement.cpp PRIVATE fmt::fmt PkgConfig::HWLOC)
