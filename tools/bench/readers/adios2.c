/* ADIOS2's SST engine with deferred gets. The mode is "SST:" and its parameters. */
#include <adios2_c.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"

struct Reader {
  adios2_adios* adios;
  adios2_io* io;
  adios2_engine* engine;
};

static void check(adios2_error result) {
  if (result != adios2_error_none) errx(EXIT_FAILURE, "ADIOS2 returned %d", (int)result);
}

static void* present(void* handle) {
  if (handle == NULL) errx(EXIT_FAILURE, "ADIOS2 failed");
  return handle;
}

Reader* reader_open(const char* mode) {
  static Reader reader;
  reader.adios = present(adios2_init_serial());
  reader.io = present(adios2_declare_io(reader.adios, "bench"));
  check(adios2_set_engine(reader.io, "SST"));
  check(adios2_set_parameters(reader.io, (char*)present(strchr(mode, ':')) + 1));
  reader.engine = present(adios2_open(reader.io, "bench.bp", adios2_mode_read));
  return &reader;
}

bool reader_step(Reader* reader, Arrays* arrays) {
  adios2_step_status status = adios2_step_status_ok;
  check(adios2_begin_step(reader->engine, adios2_step_mode_read, -1, &status));
  if (status == adios2_step_status_end_of_stream) return false;
  if (status != adios2_step_status_ok) errx(EXIT_FAILURE, "SST's step has status %d", (int)status);
  for (int v = 0; v < arrays->count; ++v) {
    adios2_variable* variable = present(adios2_inquire_variable(reader->io, arrays->names[v]));
    check(adios2_get(reader->engine, variable, arrays->data[v], adios2_mode_deferred));
  }
  check(adios2_perform_gets(reader->engine));
  return true;
}

void reader_done(Reader* reader) {
  check(adios2_end_step(reader->engine));
}

void reader_close(Reader* reader) {
  check(adios2_close(reader->engine));
  check(adios2_finalize(reader->adios));
}
