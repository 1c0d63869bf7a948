offramp_module(server
  SOURCES actions.cpp connection.cpp exposures.cpp inspection.cpp listener.cpp log.cpp mail.cpp
          monitoring.cpp opening.cpp requests.cpp segment_store.cpp server.cpp staging.cpp
          status.cpp talking.cpp translate.cpp writing.cpp
  USES offramp_config offramp_metrics offramp_output offramp_peers offramp_placement
       offramp_service offramp_wire spdlog::spdlog
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(offramp_server PUBLIC OFFRAMP_VERSION="${PROJECT_VERSION}")
