offramp_module(plugins
  SOURCES guest.cpp harvest.cpp pace.cpp plugins.cpp process.cpp
  USES offramp_config offramp_reading
  PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)
