# Its pkg-config file, unlike its CMake package, says that the library is not header-only.
pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus>=3.3)

offramp_module(config
  SOURCES bindings.cpp describe.cpp document.cpp field.cpp load.cpp operator_settings.cpp
          operators.cpp path.cpp settings.cpp size.cpp source_text.cpp value.cpp variable.cpp words.cpp
  USES offramp_core offramp_expression
  PRIVATE PkgConfig::tomlplusplus fmt::fmt)
