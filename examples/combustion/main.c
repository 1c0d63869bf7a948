/* Hands over 22 fields of a flame in each step. The config decides what becomes of them. */
#include <mpi.h>
#include <offramp_mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "flame.h"

static void check(int status) {
  if (status >= 0) return;
  fprintf(stderr, "combustion: %s\n", offramp_error());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* Cuts the grid along all three axes. */
static void find_block(const int64_t shape[3], int64_t start[3], int64_t count[3]) {
  int rank = 0;
  int size = 0;
  int cuts[3] = {0, 0, 0};
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Dims_create(size, 3, cuts);
  for (int d = 2; d >= 0; rank /= cuts[d--]) {
    const int place = rank % cuts[d];
    start[d] = shape[d] * place / cuts[d];
    count[d] = shape[d] * (place + 1) / cuts[d] - start[d];
  }
}

/* Straight into the arena, so that nothing is copied. */
static void write_fields(offramp_var* const* variables, const int64_t start[3],
                         const int64_t count[3], double spacing, double time) {
  void* blocks[FIELD_COUNT];
  for (int f = 0; f < FIELD_COUNT; ++f) check(offramp_alloc(variables[f], &blocks[f]));
  int64_t at = 0;
  for (int64_t k = start[0]; k < start[0] + count[0]; ++k) {
    for (int64_t j = start[1]; j < start[1] + count[1]; ++j) {
      for (int64_t i = start[2]; i < start[2] + count[2]; ++i, ++at) {
        double values[FIELD_COUNT];
        flame_at((double)i * spacing - 0.5, (double)j * spacing - 0.5, (double)k * spacing, time,
                 values);
        for (int f = 0; f < FIELD_COUNT; ++f) ((float*)blocks[f])[at] = (float)values[f];
      }
    }
  }
  for (int f = 0; f < FIELD_COUNT; ++f) {
    check(offramp_commit(variables[f], blocks[f]));
    check(offramp_release(variables[f], blocks[f]));
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int64_t side = argc > 2 ? strtol(argv[2], NULL, 10) : 64;
  const int64_t steps = argc > 3 ? strtol(argv[3], NULL, 10) : 20;
  if (argc < 2 || argc > 4 || side < 2 || side > 4096 || steps < 1) {
    fprintf(stderr, "usage: combustion CONFIG [POINTS ACROSS, 2 to 4096] [STEPS]\n");
    MPI_Finalize();
    return EXIT_FAILURE;
  }
  const int64_t shape[3] = {side * 3 / 2, side, side};
  const double spacing = 1.0 / (double)(side - 1);
  int64_t start[3];
  int64_t count[3];
  find_block(shape, start, count);

  offramp_run* run = NULL;
  check(offramp_open_mpi(&run, "combustion", argv[1], MPI_COMM_WORLD));
  const offramp_mesh box = {.struct_size = sizeof box,
                            .kind = OFFRAMP_MESH_UNIFORM,
                            .ndims = 3,
                            .origin = {-0.5, -0.5, 0},
                            .spacing = {spacing, spacing, spacing}};
  check(offramp_define_mesh(run, "box", &box));
  offramp_var* variables[FIELD_COUNT];
  for (int f = 0; f < FIELD_COUNT; ++f) {
    check(offramp_define(run, fields[f].name, OFFRAMP_FLOAT32, 3, shape, &variables[f]));
    check(offramp_set_block(variables[f], start, count));
    check(offramp_set_units(variables[f], fields[f].units));
    check(offramp_set_mesh(variables[f], "box", OFFRAMP_NODES));
  }
  for (int64_t step = 0; step < steps; ++step) {
    const double time = 0.03 * (double)step;
    check(offramp_begin_step(run, step, time));
    write_fields(variables, start, count, spacing, time);
    check(offramp_end_step(run));
  }
  check(offramp_close(run));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
