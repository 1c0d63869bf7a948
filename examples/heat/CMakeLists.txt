# HDF5 is only for --output hdf5, the comparison. A program that uses offramp does not link it.
find_package(HDF5 REQUIRED COMPONENTS C)

offramp_example(heat SOURCES main.c options.c solver.c output_offramp.c output_hdf5.c
                USES HDF5::HDF5 m)
