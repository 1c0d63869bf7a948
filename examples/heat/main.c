/* Runs the solver, saves its fields every few steps, and says what the saving cost. */
#include <inttypes.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#include "options.h"
#include "output.h"
#include "solver.h"

typedef struct Times {
  double total_s; /* From before the output is opened until everything is synced. */
  double open_s;
  double save_s;
  double close_s;
} Times;

static Times simulate(Solver* solver, const Options* options) {
  const bool saves = options->output != OUTPUT_NONE;
  Output out = options->output == OUTPUT_HDF5 ? output_hdf5() : output_offramp();
  Times times = {0};

  MPI_Barrier(solver->comm);
  const double began_s = MPI_Wtime();
  if (saves) out.start(&out, solver, options);
  times.open_s = MPI_Wtime() - began_s;

  for (;;) {
    if (saves && solver->step % options->every == 0) {
      const double before_s = MPI_Wtime();
      out.save(&out, solver);
      times.save_s += MPI_Wtime() - before_s;
    }
    if (solver->step == options->steps) break;
    solver_advance(solver);
  }

  const double computed_s = MPI_Wtime();
  if (saves) out.finish(&out);
  times.close_s = MPI_Wtime() - computed_s;
  times.total_s = MPI_Wtime() - began_s;
  return times;
}

static double slowest(double time_s, MPI_Comm comm) {
  MPI_Allreduce(MPI_IN_PLACE, &time_s, 1, MPI_DOUBLE, MPI_MAX, comm);
  return time_s;
}

static void report(const Solver* solver, Times times) {
  const double temperature_k = solver_mean(solver, TEMPERATURE);
  const double total_s = slowest(times.total_s, solver->comm);
  const double output_s = slowest(times.open_s + times.save_s + times.close_s, solver->comm);
  const double open_s = slowest(times.open_s, solver->comm);
  const double save_s = slowest(times.save_s, solver->comm);
  const double close_s = slowest(times.close_s, solver->comm);
  if (solver->rank != 0) return;
  printf("grid: %" PRId64 " x %" PRId64 " x %" PRId64 " on %d x %d x %d ranks\n", solver->shape[X],
         solver->shape[Y], solver->shape[Z], solver->ranks[X], solver->ranks[Y], solver->ranks[Z]);
  printf("mean temperature: %.6f K at step %" PRId64 "\n", temperature_k, solver->step);
  printf("total time: %.3f s\n", total_s);
  printf("time in output: %.3f s (open %.3f, steps %.3f, close %.3f)\n", output_s, open_s, save_s,
         close_s);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const Options options = parse_options(argc, argv);
  Solver solver = solver_create(options.shape, MPI_COMM_WORLD);
  report(&solver, simulate(&solver, &options));
  solver_destroy(&solver);
  MPI_Finalize();
  return 0;
}
