offramp_unit_test(place SOURCES place_test.cpp USES offramp_place)
