offramp_example(combustion SOURCES flame.c main.c USES m)
