/* offramp through Damaris's calls, with offramp.toml beside the XML. Mode "write" copies; mode
 * "alloc" computes in the arena. */
#include <Damaris.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "writer.h"

struct Writer {
  bool in_place;
};

static void check(int code) {
  if (code != DAMARIS_OK) errx(EXIT_FAILURE, "%s", damaris_error_string(code));
}

static void write_xml(const Arrays* arrays) {
  FILE* file = fopen("offramp.xml", "w");
  if (file == NULL) err(EXIT_FAILURE, "offramp.xml");
  char shape[80];
  snprintf(shape, sizeof shape, "%d, %d, %d", (int)arrays->shape[0], (int)arrays->shape[1],
           (int)arrays->shape[2]);
  fprintf(file,
          "<simulation name='bench'><architecture><dedicated cores='1'/></architecture>\n"
          "<storage><store name='s' type='HDF5'><option key='FileMode'>Collective</option></store>"
          "</storage>\n<data><layout name='all' type='double' dimensions='%s' global='%s'/>\n",
          shape, shape);
  for (int v = 0; v < arrays->count; ++v) {
    fprintf(file, "<variable name='%s' layout='all' store='s'/>\n", arrays->names[v]);
  }
  fputs("</data></simulation>\n", file);
  if (fclose(file) != 0) err(EXIT_FAILURE, "offramp.xml");
}

Writer* writer_open(const Arrays* arrays, const char* mode) {
  const int64_t position[3] = {0, 0, 0};
  Writer* writer = malloc(sizeof *writer);
  if (writer == NULL) err(EXIT_FAILURE, "malloc");
  writer->in_place = strcmp(mode, "alloc") == 0;
  write_xml(arrays);
  int is_client = 0;
  MPI_Init(NULL, NULL);
  check(damaris_initialize("offramp.xml", MPI_COMM_WORLD));
  check(damaris_start(&is_client));
  for (int v = 0; v < arrays->count; ++v) check(damaris_set_position(arrays->names[v], position));
  return writer;
}

void writer_lend(Writer* writer, Arrays* arrays) {
  for (int v = 0; v < arrays->count && writer->in_place; ++v) {
    void* data = NULL;
    check(damaris_alloc(arrays->names[v], &data));
    arrays->data[v] = data;
  }
}

void writer_step(Writer* writer, const Arrays* arrays, int64_t step) {
  (void)step;
  for (int v = 0; v < arrays->count; ++v) {
    if (writer->in_place) {
      check(damaris_commit(arrays->names[v]));
      check(damaris_clear(arrays->names[v]));
    } else {
      check(damaris_write(arrays->names[v], arrays->data[v]));
    }
  }
  check(damaris_end_iteration());
}

void writer_flush(Writer* writer) {
  (void)writer;
  errx(EXIT_FAILURE, "Damaris has no call that waits for storage");
}

void writer_close(Writer* writer, const Arrays* arrays) {
  (void)arrays;
  check(damaris_stop());
  check(damaris_finalize());
  MPI_Finalize();
  free(writer);
}
