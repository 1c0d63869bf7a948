/* Test particles in a box with periodic sides, in a magnetic field along z and an electrostatic
 * wave. They do not act on each other, so each rank keeps its own. */
#ifndef PARTICLES_SOLVER_H
#define PARTICLES_SOLVER_H

#include <stdint.h>

enum { X, Y, Z, VX, VY, VZ, REALS };

typedef struct {
  int64_t count;
  int64_t* id;
  double* real[REALS];
  double time;
} Particles;

extern const char* const real_names[REALS];

/* Ends the program if there is no memory. */
void* allocate(int64_t count);

/* A particle's start follows from its id, so any number of ranks gives the same ones. */
Particles particles_create(int64_t first_id, int64_t count);
void particles_push(Particles* particles);
void particles_destroy(Particles* particles);

#endif
