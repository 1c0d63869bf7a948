/* ADIOS2's BP5 engine with deferred puts and no sync. The mode is its parameters, or empty. With
 * "SST:" before them, it is that engine instead. */
#include <adios2_c.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "writer.h"

struct Writer {
  adios2_adios* adios;
  adios2_engine* engine;
  adios2_variable* variables[MAX_VARIABLES];
};

static void check(adios2_error result) {
  if (result != adios2_error_none) errx(EXIT_FAILURE, "ADIOS2 returned %d", (int)result);
}

static void* present(void* handle) {
  if (handle == NULL) errx(EXIT_FAILURE, "ADIOS2 failed");
  return handle;
}

Writer* writer_open(const Arrays* arrays, const char* mode) {
  const size_t start[3] = {0, 0, 0};
  const size_t shape[3] = {arrays->shape[0], arrays->shape[1], arrays->shape[2]};
  Writer* writer = malloc(sizeof *writer);
  if (writer == NULL) err(EXIT_FAILURE, "malloc");
  writer->adios = present(adios2_init_serial());
  adios2_io* io = present(adios2_declare_io(writer->adios, "bench"));
  const int is_stream = strncmp(mode, "SST:", strlen("SST:")) == 0;
  if (is_stream) mode += strlen("SST:");
  check(adios2_set_engine(io, is_stream ? "SST" : "BP5"));
  if (mode[0] != '\0') check(adios2_set_parameters(io, mode));
  for (int v = 0; v < arrays->count; ++v) {
    writer->variables[v] =
        present(adios2_define_variable(io, arrays->names[v], adios2_type_double, 3, shape, start,
                                       shape, adios2_constant_dims_true));
  }
  writer->engine = present(adios2_open(io, "bench.bp", adios2_mode_write));
  return writer;
}

void writer_lend(Writer* writer, Arrays* arrays) {
  (void)writer;
  (void)arrays;
}

void writer_step(Writer* writer, const Arrays* arrays, int64_t step) {
  (void)step;
  adios2_step_status status = adios2_step_status_ok;
  check(adios2_begin_step(writer->engine, adios2_step_mode_append, -1, &status));
  for (int v = 0; v < arrays->count; ++v) {
    check(adios2_put(writer->engine, writer->variables[v], arrays->data[v], adios2_mode_deferred));
  }
  check(adios2_end_step(writer->engine));
}

void writer_flush(Writer* writer) {
  (void)writer;
  errx(EXIT_FAILURE, "this writer does not sync");
}

void writer_close(Writer* writer, const Arrays* arrays) {
  (void)arrays;
  check(adios2_close(writer->engine));
  check(adios2_finalize(writer->adios));
  free(writer);
}
