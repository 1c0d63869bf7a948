/* A particle solver that hands all seven attributes of every particle to offramp. What is kept of
 * them is up to the config: see particles.toml. */
#include <getopt.h>
#include <offramp_mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inline.h"
#include "solver.h"

static const char usage[] =
    "usage: mpirun particles [options]\n"
    "  --count N      particles in all, of 56 bytes each (200000)\n"
    "  --steps N      saved steps (10)\n"
    "  --pushes N     time steps before each (10)\n"
    "  --output KIND  offramp, inline or none (offramp)\n"
    "  --config FILE  offramp's config\n";

typedef struct {
  int64_t count, steps, pushes;
  const char* output;
  const char* config;
} Options;

typedef struct {
  offramp_run* run;
  offramp_var* id;
  offramp_var* real[REALS];
} Output;

static void check(int result) {
  if (result >= 0) return;
  fprintf(stderr, "particles: %s\n", offramp_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static Output start(const Particles* particles, const char* config) {
  const int64_t shape[1] = {OFFRAMP_JOINED};
  const offramp_mesh mesh = {sizeof mesh, OFFRAMP_MESH_POINTS, .coordinates = "x, y, z"};
  Output out = {0};
  check(offramp_open_mpi(&out.run, "particles", config, MPI_COMM_WORLD));
  check(offramp_define_mesh(out.run, "cloud", &mesh));
  check(offramp_define(out.run, "id", OFFRAMP_INT64, 1, shape, &out.id));
  check(offramp_set_block(out.id, NULL, &particles->count));
  check(offramp_set_mesh(out.id, "cloud", OFFRAMP_NODES));
  for (int r = 0; r < REALS; ++r) {
    check(offramp_define(out.run, real_names[r], OFFRAMP_FLOAT64, 1, shape, &out.real[r]));
    check(offramp_set_block(out.real[r], NULL, &particles->count));
    if (r >= VX) check(offramp_set_mesh(out.real[r], "cloud", OFFRAMP_NODES));
  }
  return out;
}

static void save(const Output* out, const Particles* particles, int64_t step) {
  check(offramp_begin_step(out->run, step, particles->time));
  check(offramp_write(out->id, particles->id));
  for (int r = 0; r < REALS; ++r) check(offramp_write(out->real[r], particles->real[r]));
  check(offramp_end_step(out->run));
}

/* -1 unless it is a whole number in range. */
static int64_t count_in(const char* text) {
  char* end = NULL;
  const long long count = strtoll(text, &end, 10);
  return end != text && *end == '\0' && count >= 0 && count < 1LL << 40 ? count : -1;
}

static Options parse_options(int argc, char** argv, int rank) {
  static const struct option known[] = {
      {"count", required_argument, NULL, 'n'},  {"steps", required_argument, NULL, 's'},
      {"pushes", required_argument, NULL, 'p'}, {"output", required_argument, NULL, 'o'},
      {"config", required_argument, NULL, 'c'}, {NULL, 0, NULL, 0}};
  Options options = {200000, 10, 10, "offramp", NULL};
  int letter = 0;
  opterr = rank == 0;
  while ((letter = getopt_long(argc, argv, "", known, NULL)) != -1 && letter != '?') {
    if (letter == 'n') options.count = count_in(optarg);
    if (letter == 's') options.steps = count_in(optarg);
    if (letter == 'p') options.pushes = count_in(optarg);
    if (letter == 'o') options.output = optarg;
    if (letter == 'c') options.config = optarg;
  }
  const char* kind = options.output;
  if (letter == '?' || optind < argc || options.count < 0 || options.steps < 0 ||
      options.pushes < 0 ||
      (strcmp(kind, "offramp") != 0 && strcmp(kind, "inline") != 0 && strcmp(kind, "none") != 0)) {
    if (rank == 0) fputs(usage, stderr);
    MPI_Finalize();
    exit(2);
  }
  return options;
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const Options options = parse_options(argc, argv, rank);
  const int is_inline = strcmp(options.output, "inline") == 0;
  const int64_t first = options.count * rank / size;
  Particles particles = particles_create(first, options.count * (rank + 1) / size - first);
  Particles kept = particles_create(0, is_inline ? particles.count : 0);

  const double opened_s = MPI_Wtime();
  Output out = {0};
  if (strcmp(options.output, "offramp") == 0) out = start(&particles, options.config);
  const double began_s = MPI_Wtime();
  double held_s = 0;
  for (int64_t step = 0; step < options.steps; ++step) {
    for (int64_t push = 0; push < options.pushes; ++push) particles_push(&particles);
    held_s -= MPI_Wtime();
    if (out.run != NULL) save(&out, &particles, step);
    if (is_inline) analyse_inline(&particles, &kept, step);
    held_s += MPI_Wtime();
  }
  const double ended_s = MPI_Wtime();
  if (out.run != NULL) check(offramp_close(out.run));
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    printf("total time %.6f s\ntime in steps %.6f s\ntime in output %.6f s\n",
           MPI_Wtime() - opened_s, ended_s - began_s, held_s);
  }
  particles_destroy(&kept);
  particles_destroy(&particles);
  MPI_Finalize();
  return 0;
}
