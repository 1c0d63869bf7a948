/* Output without offramp, in the cheapest usual way: each rank writes its own block to its own
 * file, with no communication. The file is synced, because offramp's are. */
#include <errno.h>
#include <fcntl.h>
#include <hdf5.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fail.h"
#include "output.h"

#define DIRECTORY "heat-hdf5-output"

static hid_t check(hid_t result, const char* path) {
  if (result < 0) fail("HDF5 cannot write %s", path);
  return result;
}

static void start(Output* out, const Solver* solver, const Options* options) {
  (void)solver;
  (void)options;
  if (mkdir(DIRECTORY, 0777) != 0 && errno != EEXIST) fail(DIRECTORY ": %s", strerror(errno));
  out->directory = open(DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (out->directory < 0) fail(DIRECTORY ": %s", strerror(errno));
}

/* Says where the block lies, for whoever has to join the files. */
static void write_start(hid_t file, const Solver* solver, const char* path) {
  const hsize_t ndims = 3;
  const hid_t space = check(H5Screate_simple(1, &ndims, NULL), path);
  const hid_t attribute =
      check(H5Acreate2(file, "start", H5T_NATIVE_INT64, space, H5P_DEFAULT, H5P_DEFAULT), path);
  check(H5Awrite(attribute, H5T_NATIVE_INT64, solver->start), path);
  check(H5Aclose(attribute), path);
  check(H5Sclose(space), path);
}

static void write_fields(hid_t file, const Solver* solver, const char* path) {
  const hsize_t ghosts[3] = {1, 1, 1};
  hsize_t count[3];
  hsize_t padded[3];
  for (int d = 0; d < 3; ++d) {
    count[d] = (hsize_t)solver->count[d];
    padded[d] = count[d] + 2;
  }
  const hid_t stored = check(H5Screate_simple(3, count, NULL), path);
  const hid_t memory = check(H5Screate_simple(3, padded, NULL), path);
  check(H5Sselect_hyperslab(memory, H5S_SELECT_SET, ghosts, NULL, count, NULL), path);
  for (int f = 0; f < FIELDS; ++f) {
    const Field* field = &solver->fields[f];
    const hid_t dataset = check(H5Dcreate2(file, field->name, H5T_NATIVE_DOUBLE, stored,
                                           H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
                                path);
    check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, stored, H5P_DEFAULT, field->values), path);
    check(H5Dclose(dataset), path);
  }
  check(H5Sclose(memory), path);
  check(H5Sclose(stored), path);
}

static void save(Output* out, const Solver* solver) {
  char path[128];
  snprintf(path, sizeof path, DIRECTORY "/heat-%08" PRId64 "-rank%d.h5", solver->step,
           solver->rank);
  const hid_t file = check(H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT), path);
  write_start(file, solver, path);
  write_fields(file, solver, path);
  check(H5Fclose(file), path);

  const int descriptor = open(path, O_WRONLY | O_CLOEXEC);
  if (descriptor < 0 || fsync(descriptor) != 0 || fsync(out->directory) != 0) {
    fail("cannot sync %s: %s", path, strerror(errno));
  }
  close(descriptor);
}

static void finish(Output* out) {
  close(out->directory);
}

Output output_hdf5(void) {
  return (Output){.start = start, .save = save, .finish = finish};
}
