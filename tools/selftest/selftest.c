/* offramp-selftest: an MPI program with which a site checks its own network and file system.
 *
 * It writes a field in each layout. The ranks hold uneven columns of it, so that the daemons must
 * read from each other. Then each rank reads rows, which all nodes had a part in, and compares
 * every value. */
#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <offramp_mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 4, ROWS_PER_MIB = 128, MEAN_COLUMNS = 1024, DEFAULT_MIB = 16, MAX_MIB = 4096 };

static const char usage[] =
    "usage: srun offramp-selftest DIRECTORY [MIB_PER_RANK]\n"
    "Writes through offramp into a new folder in DIRECTORY, reads it back, and removes it.\n"
    "The variables of [daemon], such as OFFRAMP_PROVIDER and OFFRAMP_NODES, apply.\n";

static const struct {
  const char* name;
  const char* settings;
} cases[] = {
    {"shared", ""},
    {"shared-deflate", "compress = \"deflate\"\n"},
    {"per-node", "layout = \"per-node\"\n"},
};

typedef struct Job {
  int rank, size;
  int64_t shape[2];
  char folder[4096];
} Job;

__attribute__((format(printf, 1, 2), noreturn)) static void fail(const char* format, ...) {
  char sentence[8192];
  va_list values;
  va_start(values, format);
  vsnprintf(sentence, sizeof sentence, format, values);
  va_end(values);
  fprintf(stderr, "offramp-selftest: FAILED: %s\n", sentence);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static void check(int result) {
  if (result != OFFRAMP_OK)
    fail("%s", result == OFFRAMP_END ? "a step is missing" : offramp_error());
}

static int64_t* new_values(const int64_t count[2]) {
  int64_t* values = calloc((size_t)(count[0] * count[1]) + 1, sizeof *values);
  if (values == NULL) fail("no memory for %" PRId64 " rows", count[0]);
  return values;
}

/* No two are the same, so that a misplaced or stale byte shows. */
static int64_t value_at(const Job* job, int64_t step, int64_t row, int64_t column) {
  return 1 + (step * job->shape[0] + row) * job->shape[1] + column;
}

static int64_t first_column(int rank, int size) {
  return (int64_t)rank * MEAN_COLUMNS + (rank < size ? rank % 3 * 37 : 0);
}

/* The seconds from the first step until all are durable. */
static double write_steps(const Job* job, const char* name) {
  const int64_t start[2] = {0, first_column(job->rank, job->size)};
  const int64_t count[2] = {job->shape[0], first_column(job->rank + 1, job->size) - start[1]};
  int64_t* values = new_values(count);
  offramp_run* run = NULL;
  offramp_var* field = NULL;
  check(offramp_open_mpi(&run, name, "config.toml", MPI_COMM_WORLD));
  check(offramp_define(run, "field", OFFRAMP_INT64, 2, job->shape, &field));
  check(offramp_set_block(field, start, count));

  const double began_s = MPI_Wtime();
  for (int64_t step = 0; step < STEPS; ++step) {
    for (int64_t i = 0; i < count[0] * count[1]; ++i) {
      values[i] = value_at(job, step, i / count[1], start[1] + i % count[1]);
    }
    check(offramp_begin_step(run, step, (double)step));
    check(offramp_write(field, values));
    check(offramp_end_step(run));
  }
  check(offramp_close(run));
  free(values);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Wtime() - began_s;
}

static void compare_steps(const Job* job, const char* name) {
  const int64_t start[2] = {job->shape[0] * job->rank / job->size, 0};
  const int64_t count[2] = {job->shape[0] * (job->rank + 1) / job->size - start[0], job->shape[1]};
  int64_t* values = new_values(count);
  char source[sizeof job->folder + 64];
  snprintf(source, sizeof source, "%s/%s-output", job->folder, name);
  offramp_reader* reader = NULL;
  check(offramp_reader_open(&reader, source, NULL, 600));

  for (int64_t number = 0; number < STEPS; ++number) {
    offramp_step_info step = {.struct_size = sizeof step};
    check(offramp_reader_next(reader, 600, &step));
    check(offramp_reader_read(reader, "field", OFFRAMP_INT64, 2, start, count, values));
    for (int64_t i = 0; i < count[0] * count[1]; ++i) {
      const int64_t row = start[0] + i / count[1];
      const int64_t written = value_at(job, number, row, i % count[1]);
      if (values[i] == written) continue;
      fail("%s, step %" PRId64 ", row %" PRId64 ", column %" PRId64 ": rank %d reads %" PRId64
           ", and %" PRId64 " was written",
           source, number, row, i % count[1], job->rank, values[i], written);
    }
  }
  check(offramp_reader_close(reader));
  free(values);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 0 works in it, so that no path has to be quoted in a config. */
static void make_folder(Job* job, const char* directory) {
  if (job->rank == 0) {
    char name[] = "offramp-selftest-XXXXXX";
    if (chdir(directory) != 0 || mkdtemp(name) == NULL || chdir(name) != 0 ||
        getcwd(job->folder, sizeof job->folder) == NULL) {
      fail("cannot make a folder in %s: %s", directory, strerror(errno));
    }
  }
  MPI_Bcast(job->folder, sizeof job->folder, MPI_CHAR, 0, MPI_COMM_WORLD);
}

static void write_config(const Job* job, const char* settings) {
  FILE* file = fopen("config.toml", "w");
  if (file == NULL || fprintf(file, "[daemon]\ntrace = false\n[output]\n%s", settings) < 0 ||
      fclose(file) != 0) {
    fail("cannot write %s/config.toml: %s", job->folder, strerror(errno));
  }
}

static int remove_entry(const char* path, const struct stat* state, int kind, struct FTW* place) {
  (void)state, (void)kind, (void)place;
  return remove(path);
}

static int host_count(void) {
  MPI_Comm host = MPI_COMM_NULL;
  int rank = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &rank);
  MPI_Comm_free(&host);
  int count = rank == 0;
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return count;
}

static void run_cases(Job* job, const char* directory) {
  const int hosts = host_count();
  const double size_gb = 8e-9 * (double)(STEPS * job->shape[0] * job->shape[1]);
  make_folder(job, directory);
  if (job->rank == 0) {
    printf("%d rank(s) on %d host(s) write %.3g GB in each layout, in %s\n", job->size, hosts,
           size_gb, job->folder);
  }
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    fflush(stdout);
    if (job->rank == 0) write_config(job, cases[i].settings);
    const double took_s = write_steps(job, cases[i].name);
    compare_steps(job, cases[i].name);
    if (job->rank == 0) {
      printf("%-15s every value is right; %.3g GB/s\n", cases[i].name, size_gb / took_s);
    }
  }
  if (job->rank != 0) return;
  if (chdir("/") != 0 || nftw(job->folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0) {
    printf("%s is left, and can be removed: %s\n", job->folder, strerror(errno));
  }
  puts(hosts > 1 ? "Passed. `offramp logs` names the provider that was used."
                 : "Passed, but on one host: that says nothing of the network.");
}

int main(int argc, char** argv) {
  if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
    return fputs(usage, stdout) < 0;
  }
  char* rest = "";
  const long mib = argc == 3 ? strtol(argv[2], &rest, 10) : DEFAULT_MIB;
  if (argc < 2 || argc > 3 || *rest != '\0' || mib < 1 || mib > MAX_MIB) {
    fprintf(stderr, "%sMIB_PER_RANK is from 1 to %d; by default %d.\n", usage, MAX_MIB,
            DEFAULT_MIB);
    return 2;
  }

  MPI_Init(&argc, &argv);
  Job job = {0};
  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  job.shape[0] = mib * ROWS_PER_MIB;
  job.shape[1] = first_column(job.size, job.size);
  run_cases(&job, argv[1]);
  MPI_Finalize();
  return 0;
}
