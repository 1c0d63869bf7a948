offramp_module(analysis
  SOURCES analyst.cpp refinery.cpp workshop.cpp
  USES offramp_operators offramp_plugins offramp_reading
  PRIVATE nlohmann_json::nlohmann_json)
