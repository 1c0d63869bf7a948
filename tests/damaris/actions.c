/* A library that an <event> names. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void from_library(const char* name, int32_t source, int32_t iteration, const char* args) {
  printf("library|%s|%d|%d|%s%s\n", name, source, iteration, getenv("OMPI_COMM_WORLD_RANK"), args);
  fflush(stdout);
}
