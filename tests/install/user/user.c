/* usage: user [CONFIG]. Writes {1, 2, 3} as "u" in step 0 of the run "sim". */
#include <stdio.h>

#ifdef WITH_MPI
#include <offramp_mpi.h>
#else
#include <offramp.h>
#endif

int main(int argc, char** argv) {
  const char* config = argc > 1 ? argv[1] : NULL;
  const int64_t start = 0;
  const int64_t count = 3;
  const double values[] = {1, 2, 3};
  offramp_run* run = NULL;
  offramp_var* var = NULL;
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  int failed = offramp_open_mpi(&run, "sim", config, MPI_COMM_WORLD);
#else
  int failed = offramp_open(&run, "sim", config);
#endif
  failed = failed || offramp_define(run, "u", OFFRAMP_FLOAT64, 1, &count, &var) ||
           offramp_set_block(var, &start, &count) || offramp_begin_step(run, 0, 0.0) ||
           offramp_write(var, values) || offramp_end_step(run) || offramp_close(run);
  if (failed) fprintf(stderr, "%s\n", offramp_error());
#ifdef WITH_MPI
  MPI_Finalize();
#endif
  return failed;
}
