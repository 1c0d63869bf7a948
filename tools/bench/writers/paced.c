/* A solver with a fixed amount of work, whose run time the model of `offramp advise` is checked
 * against: whatever takes its core away makes it slower.
 *
 * Before each step it sweeps its arrays once and then does WORK million dependent divisions. It
 * prints the seconds from its first sweep to the end of its close. With MODE "none" it writes
 * nothing. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "field.h"

static void compute(const Arrays* arrays, int step, int work) {
  sweep(arrays, step);
  static volatile double kept = 1;
  double value = kept;
  for (long i = 0; i < work * 1000000L; ++i) value = 1 + 1 / value;
  kept = value;
}

int main(int argc, char** argv) {
  if (argc != 9) errx(EXIT_FAILURE, "needs MODE CPU WORK STEPS VARIABLES NZ NY NX; see run.sh");
  const bool writes = strcmp(argv[1], "none") != 0;
  const int cpu = number(argv[2], 0, 1023);
  const int work = number(argv[3], 0, 100000);
  const int steps = number(argv[4], 1, 100000);
  pin(cpu, cpu);
  Arrays arrays = make_arrays(argv + 5, 0);
  Writer* writer = writes ? writer_open(&arrays, argv[1]) : NULL;

  const double began_s = now_s();
  for (int step = 0; step < steps; ++step) {
    compute(&arrays, step, work);
    if (writes) writer_step(writer, &arrays, step);
  }
  if (writes) writer_close(writer, &arrays);
  printf("%.9f\n", now_s() - began_s);
  for (int v = 0; v < arrays.count; ++v) free(arrays.data[v]);
  return EXIT_SUCCESS;
}
