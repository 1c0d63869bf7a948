/* Copies the arrays v0, v1, ... of each step in bench.bp to standard output, to be verified. */
#include <adios2_c.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static void copy_out(adios2_engine* engine, adios2_variable* variable) {
  size_t count = 0;
  if (adios2_selection_size(&count, variable) != adios2_error_none) errx(EXIT_FAILURE, "no size");
  double* values = malloc(count * sizeof *values);
  if (values == NULL) err(EXIT_FAILURE, "%zu values", count);
  if (adios2_get(engine, variable, values, adios2_mode_sync) != adios2_error_none) {
    errx(EXIT_FAILURE, "cannot read bench.bp");
  }
  if (fwrite(values, sizeof *values, count, stdout) != count) err(EXIT_FAILURE, "standard output");
  free(values);
}

int main(void) {
  adios2_adios* adios = adios2_init_serial();
  adios2_io* io = adios2_declare_io(adios, "bench");
  adios2_engine* engine = adios2_open(io, "bench.bp", adios2_mode_read);
  if (engine == NULL) errx(EXIT_FAILURE, "cannot open bench.bp");

  adios2_step_status status = adios2_step_status_ok;
  while (adios2_begin_step(engine, adios2_step_mode_read, 0, &status) == adios2_error_none &&
         status == adios2_step_status_ok) {
    for (int v = 0;; ++v) {
      char name[16];
      snprintf(name, sizeof name, "v%d", v);
      adios2_variable* variable = adios2_inquire_variable(io, name);
      if (variable == NULL) break;
      copy_out(engine, variable);
    }
    adios2_end_step(engine);
  }
  adios2_close(engine);
  adios2_finalize(adios);
  return EXIT_SUCCESS;
}
