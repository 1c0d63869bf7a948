/* What the stand-ins for a solver share: the clock, the arrays and their values. A failure ends the
 * program. */
#ifndef BENCH_FIELD_H
#define BENCH_FIELD_H

#include "writer.h"

double now_s(void);
double clock_s(int clock); /* A clockid_t. */

/* A thread would inherit the solver's core. Any that a contender starts gets the spare one, as
 * offramp's daemon does. */
void pin(int solver_cpu, int spare_cpu);

int number(const char* text, int least, int most);

/* From the words VARIABLES NZ NY NX. They are the whole field, until the caller says otherwise. */
Arrays make_arrays(char** words, int ghosts);

/* Stores every value anew: a smooth field that differs with the variable and the step.
 * Workload.values in ../offramp_bench/workloads.py is its twin. */
void sweep(const Arrays* arrays, int64_t step);

#endif
