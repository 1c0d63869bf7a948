/* threads CONFIG ROWS COLUMNS STEPS: eight OpenMP threads write at once, a row at a time.
 * tests/system/test_shapes.py reads the files. */
#include <offramp.h>
#include <stdio.h>
#include <stdlib.h>

enum { thread_count = 8, max_columns = 64 };

static void check(int result) {
  if (result == OFFRAMP_OK) return;
  fprintf(stderr, "threads: %d: %s\n", result, offramp_error());
  _Exit(EXIT_FAILURE);
}

static offramp_var* define(offramp_run* run, const char* name, offramp_type type,
                           const char* shape) {
  offramp_var* var = NULL;
  check(offramp_define_expr(run, name, type, shape, 0, &var));
  return var;
}

static void fill_in_place(offramp_var* var, int64_t count, double value) {
  void* memory = NULL;
  check(offramp_alloc(var, &memory));
  for (int64_t i = 0; i < count; ++i) ((double*)memory)[i] = value;
  check(offramp_commit(var, memory));
  check(offramp_release(var, memory));
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int64_t rows = strtol(argv[2], NULL, 10);
  const int64_t columns = strtol(argv[3], NULL, 10);
  const int64_t steps = strtol(argv[4], NULL, 10);
  if (columns > max_columns) return 2;

  offramp_run* run = NULL;
  check(offramp_open(&run, "sim", argv[1]));
  check(offramp_set_parameter(run, "rows", rows));
  check(offramp_set_parameter(run, "columns", columns));
  offramp_var* field = define(run, "field", OFFRAMP_FLOAT64, "rows, columns");
  offramp_var* id = define(run, "id", OFFRAMP_INT64, "joined");
  offramp_var* position = define(run, "position", OFFRAMP_FLOAT64, "joined, columns");
  offramp_var* own[thread_count];
  for (int thread = 0; thread < thread_count; ++thread) {
    char name[16];
    snprintf(name, sizeof name, "own%d", thread);
    own[thread] = define(run, name, OFFRAMP_FLOAT64, "columns");
  }

  for (int64_t step = 0; step < steps; ++step) {
    check(offramp_begin_step(run, step, 0));
    /* The threads then race to work the shapes out again. */
    check(offramp_set_parameter(run, "step", step));
#pragma omp parallel num_threads(thread_count)
    {
#pragma omp for schedule(static, 7) nowait
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t start[2] = {row, 0};
        const int64_t count[2] = {1, columns};
        double values[max_columns];
        for (int64_t i = 0; i < columns; ++i) values[i] = (double)(row * columns + i + step);
        check(offramp_write_block(id, NULL, count, &row));
        check(offramp_write_block(field, start, count, values));
        check(offramp_write_block(position, NULL, count, values));
      }
#pragma omp for
      for (int thread = 0; thread < thread_count; ++thread) {
        fill_in_place(own[thread], columns, (double)(thread + step));
      }
    }
    check(offramp_end_step(run));
  }
  check(offramp_close(run));
  return 0;
}
