#include "solver.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

const char* const real_names[REALS] = {"x", "y", "z", "vx", "vy", "vz"};

static const double two_pi = 6.283185307179586;
static const double time_step = 0.01;
/* Of the velocities' normal distribution. A fifth of the particles have vx*vx + vy*vy > 4. */
static const double thermal_speed = 1.115;
static const double wave_field = 3;

/* Above 0 and below 1. */
static double uniform(int64_t id, int which) {
  uint64_t bits = (uint64_t)id * 16 + (uint64_t)which + 1;
  for (int round = 0; round < 3; ++round) {
    bits *= 0x9e3779b97f4a7c15U;
    bits ^= bits >> 29;
  }
  return ((double)(bits >> 12) + 0.5) / 0x1p52;
}

void* allocate(int64_t count) {
  void* words = malloc(8 * (size_t)count + 8);
  if (words == NULL) {
    fputs("particles: out of memory\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return words;
}

Particles particles_create(int64_t first_id, int64_t count) {
  Particles p = {.count = count, .id = allocate(count)};
  for (int r = 0; r < REALS; ++r) p.real[r] = allocate(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = p.id[i] = first_id + i;
    for (int d = 0; d < 3; ++d) {
      p.real[X + d][i] = uniform(id, d);
      p.real[VX + d][i] =
          thermal_speed * sqrt(-2 * log(uniform(id, 3 + d))) * cos(two_pi * uniform(id, 6 + d));
    }
  }
  return p;
}

void particles_push(Particles* p) {
  const double turn_cos = cos(two_pi * time_step);
  const double turn_sin = sin(two_pi * time_step);
  for (int64_t i = 0; i < p->count; ++i) {
    const double kick = time_step * wave_field * sin(two_pi * (p->real[Z][i] - p->time));
    const double vx = p->real[VX][i];
    const double vy = p->real[VY][i];
    p->real[VX][i] = turn_cos * vx + turn_sin * vy;
    p->real[VY][i] = turn_cos * vy - turn_sin * vx;
    p->real[VZ][i] += kick;
    for (int d = 0; d < 3; ++d) {
      const double place = p->real[X + d][i] + time_step * p->real[VX + d][i];
      p->real[X + d][i] = place < 0 ? place + 1 : place >= 1 ? place - 1 : place;
    }
  }
  p->time += time_step;
}

void particles_destroy(Particles* p) {
  free(p->id);
  for (int r = 0; r < REALS; ++r) free(p->real[r]);
}
