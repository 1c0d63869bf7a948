/* Plain HDF5 at its cheapest: a file a step, contiguous datasets, and no sync. */
#include <err.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "writer.h"

struct Writer {
  hid_t space;
};

static hid_t check(hid_t result) {
  if (result < 0) errx(EXIT_FAILURE, "HDF5 failed");
  return result;
}

Writer* writer_open(const Arrays* arrays, const char* mode) {
  (void)mode;
  const hsize_t shape[3] = {arrays->shape[0], arrays->shape[1], arrays->shape[2]};
  Writer* writer = malloc(sizeof *writer);
  if (writer == NULL) err(EXIT_FAILURE, "malloc");
  writer->space = check(H5Screate_simple(3, shape, NULL));
  return writer;
}

void writer_lend(Writer* writer, Arrays* arrays) {
  (void)writer;
  (void)arrays;
}

void writer_step(Writer* writer, const Arrays* arrays, int64_t step) {
  char path[64];
  snprintf(path, sizeof path, "bench-%08" PRId64 ".h5", step);
  const hid_t file = check(H5Fcreate(path, H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
  for (int v = 0; v < arrays->count; ++v) {
    const hid_t dataset = check(H5Dcreate2(file, arrays->names[v], H5T_NATIVE_DOUBLE, writer->space,
                                           H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, arrays->data[v]));
    check(H5Dclose(dataset));
  }
  check(H5Fclose(file));
}

void writer_flush(Writer* writer) {
  (void)writer;
  errx(EXIT_FAILURE, "this writer does not sync");
}

void writer_close(Writer* writer, const Arrays* arrays) {
  (void)arrays;
  check(H5Sclose(writer->space));
  free(writer);
}
