/* Collective parallel HDF5: one file a step. Mode "none" has contiguous datasets. Mode "deflate"
 * has shuffle and gzip's fastest level, in chunks that no two ranks share. */
#include <err.h>
#include <fcntl.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "writer.h"

enum { MAX_CHUNK_BYTES = 2 << 20 };

struct Writer {
  hid_t access, creation, transfer;
  hid_t file_space, memory_space;
  char path[64]; /* Of the last step. */
};

static hid_t check(hid_t result) {
  if (result < 0) errx(EXIT_FAILURE, "HDF5 failed");
  return result;
}

static void compress(hid_t creation, const hsize_t* count) {
  hsize_t chunk[3] = {count[0], count[1], count[2]};
  while (chunk[0] > 1 && (count[0] % chunk[0] != 0 ||
                          chunk[0] * chunk[1] * chunk[2] * sizeof(double) > MAX_CHUNK_BYTES)) {
    --chunk[0];
  }
  check(H5Pset_chunk(creation, 3, chunk));
  check(H5Pset_shuffle(creation));
  check(H5Pset_deflate(creation, 1));
}

Writer* writer_open(const Arrays* arrays, const char* mode) {
  const hsize_t count[3] = {arrays->shape[0], arrays->shape[1], arrays->shape[2]};
  const hsize_t shape[3] = {arrays->all_planes, count[1], count[2]};
  const hsize_t start[3] = {arrays->first_plane, 0, 0};
  Writer* writer = malloc(sizeof *writer);
  if (writer == NULL) err(EXIT_FAILURE, "malloc");
  writer->access = check(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_mpio(writer->access, MPI_COMM_WORLD, MPI_INFO_NULL));
  check(H5Pset_all_coll_metadata_ops(writer->access, 1));
  check(H5Pset_coll_metadata_write(writer->access, 1));
  writer->creation = check(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_fill_time(writer->creation, H5D_FILL_TIME_NEVER));
  if (strcmp(mode, "deflate") == 0) compress(writer->creation, count);
  writer->transfer = check(H5Pcreate(H5P_DATASET_XFER));
  check(H5Pset_dxpl_mpio(writer->transfer, H5FD_MPIO_COLLECTIVE));
  writer->memory_space = check(H5Screate_simple(3, count, NULL));
  writer->file_space = check(H5Screate_simple(3, shape, NULL));
  check(H5Sselect_hyperslab(writer->file_space, H5S_SELECT_SET, start, NULL, count, NULL));
  return writer;
}

void writer_lend(Writer* writer, Arrays* arrays) {
  (void)writer;
  (void)arrays;
}

void writer_step(Writer* writer, const Arrays* arrays, int64_t step) {
  snprintf(writer->path, sizeof writer->path, "bench-%08" PRId64 ".h5", step);
  const hid_t file = check(H5Fcreate(writer->path, H5F_ACC_EXCL, H5P_DEFAULT, writer->access));
  for (int v = 0; v < arrays->count; ++v) {
    const hid_t dataset =
        check(H5Dcreate2(file, arrays->names[v], H5T_NATIVE_DOUBLE, writer->file_space, H5P_DEFAULT,
                         writer->creation, H5P_DEFAULT));
    check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, writer->memory_space, writer->file_space,
                   writer->transfer, arrays->data[v]));
    check(H5Dclose(dataset));
  }
  check(H5Fclose(file));
}

static void sync_path(const char* path) {
  const int fd = open(path, O_RDONLY);
  if (fd < 0 || fsync(fd) != 0 || close(fd) != 0) err(EXIT_FAILURE, "sync %s", path);
}

void writer_flush(Writer* writer) {
  sync_path(writer->path);
  sync_path(".");
}

void writer_close(Writer* writer, const Arrays* arrays) {
  (void)arrays;
  check(H5Sclose(writer->file_space));
  check(H5Sclose(writer->memory_space));
  check(H5Pclose(writer->transfer));
  check(H5Pclose(writer->creation));
  check(H5Pclose(writer->access));
  free(writer);
}
