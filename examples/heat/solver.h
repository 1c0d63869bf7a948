/* A hot spot ignites fuel in a stirred, periodic box, 1 m on a side:
 *
 *   dT/dt + u . grad T = kappa lap T + q r      temperature
 *   dY/dt + u . grad Y = D lap Y - r            fuel
 *   r = k Y ((T - T0) / q)^2                    heat_release is q r
 *
 * u is the Arnold-Beltrami-Childress flow. Advection is upwind, diffusion is centred, and time is
 * explicit Euler, so the sum of T + q Y is conserved. This file knows nothing of output. */
#ifndef HEAT_SOLVER_H
#define HEAT_SOLVER_H

#include <mpi.h>
#include <stdint.h>

enum { Z, Y, X }; /* The order of every list of dimensions. */
enum { TEMPERATURE, FUEL, HEAT_RELEASE, FIELDS };

typedef struct Field {
  const char* name;
  const char* units;
  double* values; /* This rank's block, with one ghost point on every side. */
} Field;

typedef struct Solver {
  MPI_Comm comm; /* Cartesian and periodic. */
  int rank;
  int ranks[3];
  int64_t shape[3];
  int64_t start[3];
  int64_t count[3];
  int64_t stride[3];
  double spacing_m[3];
  double step_s;
  int64_t step;
  double time_s;
  Field fields[FIELDS];
  double* spare; /* Receives a field's next values. */
  double* sine[3];
  double* cosine[3];
  MPI_Datatype face[3];
} Solver;

/* All are collective. */
Solver solver_create(const int64_t shape[3], MPI_Comm comm);
void solver_advance(Solver* solver);
double solver_mean(const Solver* solver, int field);
void solver_destroy(Solver* solver);

#endif
