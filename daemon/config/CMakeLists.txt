# Its pkg-config file, unlike its CMake package, says that the library is not header-only.
pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus>=3.3)

# TOML as a tree of values. The Damaris library has it too.
offramp_module(document
  SOURCES document.cpp field.cpp size.cpp source_text.cpp value.cpp words.cpp
  USES offramp_proto
  PRIVATE PkgConfig::tomlplusplus fmt::fmt)
set_target_properties(offramp_document PROPERTIES POSITION_INDEPENDENT_CODE ON)

offramp_module(config
  SOURCES bindings.cpp describe.cpp load.cpp operator_settings.cpp operators.cpp path.cpp
          settings.cpp variable.cpp
  USES offramp_core offramp_document offramp_expression
  PRIVATE fmt::fmt)
