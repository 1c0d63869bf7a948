/* The stand-in for an analysis, the same for every contender. It takes each step of a stream and
 * compares every value. Then it prints "ARRIVED_S CPU_S": when it had all arrays, on the monotonic
 * clock, and the CPU time of all its threads so far, less that of comparing and printing. */
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "field.h"
#include "reader.h"

static void verify(const Arrays* found, const Arrays* expected, int64_t step) {
  sweep(expected, step);
  for (int v = 0; v < expected->count; ++v) {
    if (memcmp(found->data[v], expected->data[v], expected->size_bytes) != 0) {
      errx(EXIT_FAILURE, "v%d of step %" PRId64 " is not what the solver computed", v, step);
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 7) errx(EXIT_FAILURE, "needs MODE CPU VARIABLES NZ NY NX; see run.sh");
  const int cpu = number(argv[2], 0, CPU_SETSIZE - 1);
  pin(cpu, cpu);
  static Arrays own;
  static Arrays expected;
  own = make_arrays(argv + 3, 0);
  expected = make_arrays(argv + 3, 0);

  Reader* reader = reader_open(argv[1]);
  Arrays found = own;
  double verifying_s = 0;
  for (int64_t step = 0; reader_step(reader, &found); ++step) {
    const double arrived_s = now_s();
    const double cpu_s = clock_s(CLOCK_PROCESS_CPUTIME_ID) - verifying_s;
    verifying_s -= clock_s(CLOCK_THREAD_CPUTIME_ID);
    verify(&found, &expected, step);
    printf("%.9f %.9f\n", arrived_s, cpu_s);
    if (fflush(stdout) != 0) err(EXIT_FAILURE, "standard output");
    verifying_s += clock_s(CLOCK_THREAD_CPUTIME_ID);
    reader_done(reader);
  }
  reader_close(reader);
  return EXIT_SUCCESS;
}
