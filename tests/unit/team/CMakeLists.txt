offramp_unit_test(team SOURCES cluster.cpp team_test.cpp USES offramp_core offramp_peers)
