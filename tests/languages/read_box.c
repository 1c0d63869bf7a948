/* Prints a box of a stored two-dimensional variable as C sees it, a row to a line:
 *   read_box RUN STEP VARIABLE START_ROW START_COLUMN ROWS COLUMNS */
#include <offramp.h>
#include <stdio.h>
#include <stdlib.h>

static int64_t number(const char* text) {
  return strtoll(text, NULL, 10);
}

int main(int argc, char** argv) {
  if (argc != 8) {
    return 2;
  }
  const int64_t start[2] = {number(argv[4]), number(argv[5])};
  const int64_t count[2] = {number(argv[6]), number(argv[7])};
  double box[1024];
  offramp_run* run = NULL;
  if (count[0] * count[1] > 1024) {
    return 2;
  }
  if (offramp_open(&run, argv[1], NULL) < 0 ||
      offramp_read(run, NULL, number(argv[2]), argv[3], OFFRAMP_FLOAT64, 2, start, count, box) <
          0 ||
      offramp_close(run) < 0) {
    fprintf(stderr, "%s\n", offramp_error());
    return 1;
  }
  for (int64_t i = 0; i < count[0] * count[1]; ++i) {
    printf("%.17g%c", box[i], (i + 1) % count[1] == 0 ? '\n' : ' ');
  }
  return 0;
}
