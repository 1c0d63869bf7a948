#include "field.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_EXTENT = 1024 };

double now_s(void) {
  return clock_s(CLOCK_MONOTONIC);
}

double clock_s(int clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void pin(int solver_cpu, int spare_cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(solver_cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) err(EXIT_FAILURE, "CPU %d", solver_cpu);

  CPU_ZERO(&cpus);
  CPU_SET(spare_cpu, &cpus);
  pthread_attr_t attributes;
  if (pthread_getattr_default_np(&attributes) != 0 ||
      pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus) != 0 ||
      pthread_setattr_default_np(&attributes) != 0) {
    errx(EXIT_FAILURE, "cannot give CPU %d to new threads", spare_cpu);
  }
  pthread_attr_destroy(&attributes);
}

int number(const char* text, int least, int most) {
  char* end = NULL;
  const long value = strtol(text, &end, 10);
  if (end == text || *end != '\0' || value < least || value > most) {
    errx(EXIT_FAILURE, "'%s' is not a number from %d to %d", text, least, most);
  }
  return (int)value;
}

Arrays make_arrays(char** words, int ghosts) {
  Arrays arrays = {
      .count = number(words[0], 1, MAX_VARIABLES), .ghosts = ghosts, .size_bytes = sizeof(double)};
  for (int d = 0; d < 3; ++d) {
    arrays.shape[d] = number(words[1 + d], 1, MAX_EXTENT);
    arrays.size_bytes *= (size_t)(arrays.shape[d] + 2 * arrays.ghosts);
  }
  for (int v = 0; v < arrays.count; ++v) {
    snprintf(arrays.names[v], sizeof arrays.names[v], "v%d", v);
    arrays.data[v] = malloc(arrays.size_bytes);
    if (arrays.data[v] == NULL) err(EXIT_FAILURE, "%zu bytes", arrays.size_bytes);
    memset(arrays.data[v], 0xff, arrays.size_bytes); /* NaN, so that a stored ghost shows. */
  }
  arrays.all_planes = arrays.shape[0];
  return arrays;
}

void sweep(const Arrays* arrays, int64_t step) {
  const int64_t* n = arrays->shape;
  const int64_t g = arrays->ghosts;
  double along_x[MAX_EXTENT];
  for (int64_t x = 0; x < n[2]; ++x) along_x[x] = 1 / (1 + (double)(x * x) / 1000);
  for (int v = 0; v < arrays->count; ++v) {
    const double level = 1000 * (double)v + (double)step;
    for (int64_t z = 0; z < n[0]; ++z) {
      for (int64_t y = 0; y < n[1]; ++y) {
        const double height = 1 + (double)(arrays->first_plane + z) * 0.37 + (double)y * 0.0011;
        double* row = arrays->data[v] + ((z + g) * (n[1] + 2 * g) + y + g) * (n[2] + 2 * g) + g;
        for (int64_t x = 0; x < n[2]; ++x) row[x] = level + height * along_x[x];
      }
    }
  }
}
