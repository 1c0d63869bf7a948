offramp_unit_test(slurm SOURCES allocation_test.cpp USES offramp_allocation)
