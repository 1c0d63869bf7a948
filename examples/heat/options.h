/* The command line. */
#ifndef HEAT_OPTIONS_H
#define HEAT_OPTIONS_H

#include <stdint.h>

typedef enum OutputKind { OUTPUT_OFFRAMP, OUTPUT_HDF5, OUTPUT_NONE } OutputKind;

typedef struct Options {
  int64_t shape[3]; /* z, y, x */
  int64_t steps;
  int64_t every;
  OutputKind output;
  const char* config; /* or NULL */
} Options;

/* Every rank calls it. After --help or a mistake, rank 0 prints and all ranks exit. */
Options parse_options(int argc, char** argv);

#endif
