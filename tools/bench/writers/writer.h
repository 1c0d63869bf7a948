/* What a contender implements. solver.c calls these, and times all but writer_close. They write
 * into the working directory, and end the program with err() or errx() if anything fails. */
#ifndef BENCH_WRITER_H
#define BENCH_WRITER_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_VARIABLES = 256 };

/* Arrays of doubles, all of one shape. */
typedef struct Arrays {
  int count;
  int64_t shape[3];
  int64_t first_plane, all_planes; /* Where these lie in the field of all ranks. */
  int64_t ghosts;                  /* On every side. Only offramp's writer is given any. */
  size_t size_bytes;               /* Of one array, with its ghosts. */
  char names[MAX_VARIABLES][16];
  double* data[MAX_VARIABLES];
} Arrays;

typedef struct Writer Writer;

/* mode chooses among a contender's variants. */
Writer* writer_open(const Arrays* arrays, const char* mode);

/* Before each compute phase: may point arrays->data at memory of its own. */
void writer_lend(Writer* writer, Arrays* arrays);

/* When it returns, the solver may overwrite its own arrays. */
void writer_step(Writer* writer, const Arrays* arrays, int64_t step);

/* Waits until all steps are synced. Not asked of the writers that never sync. */
void writer_flush(Writer* writer);

void writer_close(Writer* writer, const Arrays* arrays);

#endif
