pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium>=1.0.12)

offramp_module(link SOURCES link.cpp USES offramp_proto PRIVATE fmt::fmt PkgConfig::SODIUM)
