offramp_unit_test(team SOURCES team_test.cpp USES offramp_sim)

if(TARGET offramp_fabric)
  offramp_unit_test(network SOURCES network_test.cpp USES offramp_fabric offramp_output offramp_peers)
endif()
