offramp_example(particles SOURCES inline.c main.c solver.c USES m)
