#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_POINTS = 100000, EXIT_USAGE = 2 };

static const char usage[] =
    "usage: mpirun heat [options]\n"
    "  --size N|NX,NY,NZ  grid points along each axis (64)\n"
    "  --steps N          time steps (100)\n"
    "  --every N          save the steps whose number N divides (10)\n"
    "  --output KIND      offramp, hdf5 or none (offramp)\n"
    "  --config FILE      offramp's config\n";

__attribute__((format(printf, 2, 3))) static _Noreturn void leave(int status, const char* format,
                                                                  ...) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  va_list arguments;
  va_start(arguments, format);
  if (rank == 0) vfprintf(status == 0 ? stdout : stderr, format, arguments);
  va_end(arguments);
  MPI_Finalize();
  exit(status);
}

/* Reads a number and moves *text past it. */
static bool take_number(const char** text, int64_t least, int64_t most, int64_t* number) {
  char* end = NULL;
  errno = 0;
  *number = strtoll(*text, &end, 10);
  const bool found = end != *text && errno == 0;
  *text = end;
  return found && least <= *number && *number <= most;
}

static int64_t parse_count(const char* option, const char* text, int least) {
  const char* rest = text;
  int64_t count = 0;
  if (!take_number(&rest, least, INT64_MAX, &count) || *rest != '\0') {
    leave(EXIT_USAGE, "heat: %s needs a whole number from %d up, not '%s'\n", option, least, text);
  }
  return count;
}

static void parse_size(const char* text, int64_t shape[3]) {
  const char* rest = text;
  bool valid = take_number(&rest, 1, MAX_POINTS, &shape[2]);
  shape[0] = shape[1] = shape[2];
  if (*rest == ',') {
    for (int d = 1; d >= 0 && valid; --d) {
      valid = *rest++ == ',' && take_number(&rest, 1, MAX_POINTS, &shape[d]);
    }
  }
  if (!valid || *rest != '\0') {
    leave(EXIT_USAGE, "heat: --size needs N or NX,NY,NZ, each from 1 to %d, not '%s'\n", MAX_POINTS,
          text);
  }
}

static OutputKind parse_output(const char* text) {
  if (strcmp(text, "offramp") == 0) return OUTPUT_OFFRAMP;
  if (strcmp(text, "hdf5") == 0) return OUTPUT_HDF5;
  if (strcmp(text, "none") == 0) return OUTPUT_NONE;
  leave(EXIT_USAGE, "heat: --output needs offramp, hdf5 or none, not '%s'\n", text);
}

Options parse_options(int argc, char** argv) {
  static const struct option known[] = {{"size", required_argument, NULL, 'n'},
                                        {"steps", required_argument, NULL, 's'},
                                        {"every", required_argument, NULL, 'e'},
                                        {"output", required_argument, NULL, 'o'},
                                        {"config", required_argument, NULL, 'c'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  Options options = {.shape = {64, 64, 64}, .steps = 100, .every = 10, .output = OUTPUT_OFFRAMP};
  for (;;) {
    const char* word = argv[optind];
    switch (getopt_long(argc, argv, "+:h", known, NULL)) {
      case 'n':
        parse_size(optarg, options.shape);
        break;
      case 's':
        options.steps = parse_count("--steps", optarg, 0);
        break;
      case 'e':
        options.every = parse_count("--every", optarg, 1);
        break;
      case 'o':
        options.output = parse_output(optarg);
        break;
      case 'c':
        options.config = optarg;
        break;
      case 'h':
        leave(EXIT_SUCCESS, "%s", usage);
      case ':':
        leave(EXIT_USAGE, "heat: %s needs a value\n", word);
      default:
        if (word == NULL) return options;
        leave(EXIT_USAGE, "heat: '%s' is not an option\n%s", word, usage);
    }
  }
}
