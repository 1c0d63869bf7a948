/* The ways in which the solver can save its fields. Each ends the job if it fails. */
#ifndef HEAT_OUTPUT_H
#define HEAT_OUTPUT_H

#include <offramp.h>

#include "options.h"
#include "solver.h"

typedef struct Output Output;

struct Output {
  void (*start)(Output* out, const Solver* solver, const Options* options);
  void (*save)(Output* out, const Solver* solver);
  void (*finish)(Output* out); /* When it returns, every step is synced to storage. */

  offramp_run* run; /* output_offramp's */
  offramp_var* vars[FIELDS];
  int directory; /* output_hdf5's */
};

/* One file a step, written by the daemon while the solver computes. */
Output output_offramp(void);

/* For comparison: one file a step and rank, written and synced by the solver itself. */
Output output_hdf5(void);

#endif
