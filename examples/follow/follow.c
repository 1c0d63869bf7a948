/* Prints a variable's largest value in each step: follow_c live:heat-output temperature */
#include <inttypes.h>
#include <offramp_reader.h>
#include <stdio.h>
#include <stdlib.h>

static int check(int result) {
  if (result >= 0) return result;
  fprintf(stderr, "%s\n", offramp_error());
  exit(EXIT_FAILURE);
}

static void show(offramp_reader* reader, int64_t step, const char* name) {
  offramp_variable_info info = {.struct_size = sizeof info};
  check(offramp_reader_inquire(reader, name, &info));
  size_t size = 1;
  for (int d = 0; d < info.ndims; ++d) size *= (size_t)info.shape[d];
  if (size == 0) return;

  double* values = malloc(size * sizeof *values);
  if (values == NULL) abort();
  check(offramp_reader_read(reader, name, OFFRAMP_FLOAT64, info.ndims, NULL, NULL, values));
  double most = values[0];
  for (size_t i = 1; i < size; ++i) most = values[i] > most ? values[i] : most;
  printf("step %" PRId64 ": %.3f\n", step, most);
  free(values);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s SOURCE VARIABLE\n", argv[0]);
    return 2;
  }
  const offramp_reader_options options = {.struct_size = sizeof options, .variables = argv[2]};
  offramp_reader* reader = NULL;
  check(offramp_reader_open(&reader, argv[1], &options, -1));

  offramp_step_info step = {.struct_size = sizeof step};
  while (check(offramp_reader_next(reader, -1, &step)) != OFFRAMP_END) {
    show(reader, step.number, argv[2]);
  }
  printf("skipped %" PRId64 "\n", step.skipped);
  return offramp_reader_close(reader);
}
