/* All that the solver needs to write through offramp. */
#include <offramp_mpi.h>

#include "fail.h"
#include "output.h"

static void check(int result) {
  if (result < 0) fail("%s", offramp_error());
}

static void start(Output* out, const Solver* solver, const Options* options) {
  const int64_t ghosts[3] = {1, 1, 1};
  const double* h = solver->spacing_m;
  const offramp_mesh mesh = {sizeof mesh, OFFRAMP_MESH_UNIFORM, 3, .spacing = {h[X], h[Y], h[Z]}};

  check(offramp_open_mpi(&out->run, "heat", options->config, solver->comm));
  check(offramp_define_mesh(out->run, "box", &mesh));
  for (int f = 0; f < FIELDS; ++f) {
    offramp_var** var = &out->vars[f];
    check(offramp_define(out->run, solver->fields[f].name, OFFRAMP_FLOAT64, 3, solver->shape, var));
    check(offramp_set_ghosts(*var, ghosts, ghosts));
    check(offramp_set_block(*var, solver->start, solver->count));
    check(offramp_set_dimensions(*var, "z, y, x"));
    check(offramp_set_units(*var, solver->fields[f].units));
    check(offramp_set_mesh(*var, "box", OFFRAMP_NODES));
  }
}

static void save(Output* out, const Solver* solver) {
  check(offramp_begin_step(out->run, solver->step, solver->time_s));
  for (int f = 0; f < FIELDS; ++f) check(offramp_write(out->vars[f], solver->fields[f].values));
  check(offramp_end_step(out->run));
}

static void finish(Output* out) {
  check(offramp_close(out->run));
}

Output output_offramp(void) {
  return (Output){.start = start, .save = save, .finish = finish};
}
