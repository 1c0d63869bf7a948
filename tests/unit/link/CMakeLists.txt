offramp_unit_test(link SOURCES link_test.cpp USES offramp_link)
