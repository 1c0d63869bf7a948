/* The floor: one memcpy of each array into memory that is already faulted in. At the end the last
 * copy goes to bench.raw, to be verified. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "writer.h"

struct Writer {
  char* copy;
};

Writer* writer_open(const Arrays* arrays, const char* mode) {
  (void)mode;
  const size_t size_bytes = arrays->count * arrays->size_bytes;
  Writer* writer = malloc(sizeof *writer);
  void* copy = NULL;
  if (writer == NULL || posix_memalign(&copy, 4096, size_bytes) != 0) {
    errx(EXIT_FAILURE, "no memory for %zu bytes", size_bytes);
  }
  writer->copy = memset(copy, 0xff, size_bytes);
  return writer;
}

void writer_lend(Writer* writer, Arrays* arrays) {
  (void)writer;
  (void)arrays;
}

void writer_step(Writer* writer, const Arrays* arrays, int64_t step) {
  (void)step;
  for (int v = 0; v < arrays->count; ++v) {
    memcpy(writer->copy + v * arrays->size_bytes, arrays->data[v], arrays->size_bytes);
  }
}

void writer_flush(Writer* writer) {
  (void)writer;
  errx(EXIT_FAILURE, "this writer does not sync");
}

void writer_close(Writer* writer, const Arrays* arrays) {
  const size_t count = arrays->count;
  FILE* file = fopen("bench.raw", "wb");
  if (file == NULL || fwrite(writer->copy, arrays->size_bytes, count, file) != count ||
      fclose(file) != 0) {
    err(EXIT_FAILURE, "bench.raw");
  }
  free(writer->copy);
  free(writer);
}
