#define _POSIX_C_SOURCE 200809L

#include "inline.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ENERGY_BINS = 100, PHASE_BINS = 128, ALL_BINS = ENERGY_BINS + PHASE_BINS * PHASE_BINS };

/* -1 if it lies outside. */
static int bin_of(double value, double least, double most, int bins) {
  if (!(value >= least && value <= most)) return -1;
  const int bin = (int)((value - least) * (bins / (most - least)));
  return bin < bins ? bin : bins - 1;
}

static void save(const char* path, void* const* arrays, int array_count, int64_t length) {
  FILE* file = fopen(path, "wb");
  int is_good = file != NULL;
  for (int a = 0; a < array_count && is_good; ++a) {
    is_good = fwrite(arrays[a], 8, (size_t)length, file) == (size_t)length;
  }
  if (!is_good || fflush(file) != 0 || fsync(fileno(file)) != 0 || fclose(file) != 0) {
    perror(path);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

void analyse_inline(const Particles* p, Particles* kept, int64_t step) {
  static int64_t counts[ALL_BINS];
  static int64_t totals[ALL_BINS];
  for (int bin = 0; bin < ALL_BINS; ++bin) counts[bin] = 0;
  kept->count = 0;
  for (int64_t i = 0; i < p->count; ++i) {
    const double vz = p->real[VZ][i];
    const double across = p->real[VX][i] * p->real[VX][i] + p->real[VY][i] * p->real[VY][i];
    const int energy = bin_of((across + vz * vz) / 2, 0, 20, ENERGY_BINS);
    if (energy >= 0) ++counts[energy];
    if (across <= 4) continue;
    const int row = bin_of(p->real[Z][i], 0, 1, PHASE_BINS);
    const int column = bin_of(vz, -4, 4, PHASE_BINS);
    if (row >= 0 && column >= 0) ++counts[ENERGY_BINS + row * PHASE_BINS + column];
    for (int r = 0; r < REALS; ++r) kept->real[r][kept->count] = p->real[r][i];
    kept->id[kept->count++] = p->id[i];
  }
  MPI_Reduce(counts, totals, ALL_BINS, MPI_INT64_T, MPI_SUM, 0, MPI_COMM_WORLD);

  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char path[80];
  mkdir("particles-inline", 0777); /* if it fails, so does the file */
  void* arrays[1 + REALS] = {kept->id};
  for (int r = 0; r < REALS; ++r) arrays[1 + r] = kept->real[r];
  snprintf(path, sizeof path, "particles-inline/%" PRId64 "-%d.raw", step, rank);
  save(path, arrays, 1 + REALS, kept->count);
  snprintf(path, sizeof path, "particles-inline/%" PRId64 "-counts.raw", step);
  if (rank == 0) save(path, (void*[]){totals}, 1, ALL_BINS);
}
