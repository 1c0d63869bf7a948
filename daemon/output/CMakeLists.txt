pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
find_package(ZLIB REQUIRED)

# What a backend may use.
offramp_module(interfaces SOURCES file_format.cpp USES offramp_core offramp_os)

offramp_module(output
  SOURCES annotate.cpp checksum.cpp file_stream.cpp manifest.cpp run_outputs.cpp series.cpp step_writer.cpp
          tile_source.cpp
          topology.cpp xdmf.cpp xdmf_file.cpp xdmf_grids.cpp xdmf_text.cpp
  USES offramp_interfaces
  PRIVATE PkgConfig::ISAL ZLIB::ZLIB nlohmann_json::nlohmann_json)
