option(OFFRAMP_URING "Write through io_uring where the kernel allows it" ON)
if(OFFRAMP_URING)
  pkg_check_modules(URING ${OFFRAMP_OPTIONAL} IMPORTED_TARGET liburing>=2.1)
endif()

if(OFFRAMP_URING AND URING_FOUND)
  offramp_module(uring SOURCES uring.cpp USES offramp_interfaces PRIVATE PkgConfig::URING)
  target_compile_definitions(offramp_uring INTERFACE OFFRAMP_HAS_URING)
endif()
