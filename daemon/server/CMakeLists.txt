offramp_module(server
  SOURCES actions.cpp connection.cpp listener.cpp log.cpp requests.cpp segment_store.cpp server.cpp
          translate.cpp
  USES offramp_config offramp_output offramp_placement offramp_wire spdlog::spdlog
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(offramp_server PUBLIC OFFRAMP_VERSION="${PROJECT_VERSION}")
