offramp_unit_test(client SOURCES copy_test.cpp proto_test.cpp USES offramp_copy)
