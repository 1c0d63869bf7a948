/* Drives LAMMPS through its library interface and writes its atoms through offramp.
 *
 * Atoms move between ranks, so a rank's count changes from step to step. With OFFRAMP_JOINED a
 * rank says only how many it has: there is no gather and no prefix sum. */
#include <errno.h>
#include <lammps/library.h>
#include <limits.h>
#include <offramp_mpi.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Atoms {
  offramp_run* run;
  offramp_var* id;
  offramp_var* type;
  offramp_var* position;
  offramp_var* velocity;
} Atoms;

static void check(int result) {
  if (result >= 0) return;
  fprintf(stderr, "lammps_atoms: %s\n", offramp_error());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static offramp_var* define(offramp_run* run, const char* name, offramp_type type, int ndims) {
  const int64_t shape[2] = {OFFRAMP_JOINED, 3};
  offramp_var* var = NULL;
  check(offramp_define(run, name, type, ndims, shape, &var));
  check(offramp_set_dimensions(var, ndims == 1 ? "atom" : "atom, axis"));
  if (ndims == 2) check(offramp_set_components(var, "x, y, z"));
  return var;
}

static Atoms open_atoms(void* lammps, const char* config) {
  Atoms atoms = {0};
  check(offramp_open_mpi(&atoms.run, "atoms", config, MPI_COMM_WORLD));
  const int id_bytes = lammps_extract_setting(lammps, "tagint");
  atoms.id = define(atoms.run, "id", id_bytes == 8 ? OFFRAMP_INT64 : OFFRAMP_INT32, 1);
  atoms.type = define(atoms.run, "type", OFFRAMP_INT32, 1);
  atoms.position = define(atoms.run, "position", OFFRAMP_FLOAT64, 2);
  atoms.velocity = define(atoms.run, "velocity", OFFRAMP_FLOAT64, 2);

  const offramp_mesh mesh = {sizeof mesh, OFFRAMP_MESH_POINTS, .coordinates = "position"};
  check(offramp_define_mesh(atoms.run, "atoms", &mesh));
  check(offramp_set_mesh(atoms.id, "atoms", OFFRAMP_NODES));
  check(offramp_set_mesh(atoms.type, "atoms", OFFRAMP_NODES));
  check(offramp_set_mesh(atoms.velocity, "atoms", OFFRAMP_NODES));
  return atoms;
}

/* LAMMPS keeps vectors as row pointers into one array, and none on a rank that had no atom yet. */
static const double* vectors(void* lammps, const char* name) {
  double** rows = lammps_extract_atom(lammps, name);
  return rows != NULL ? rows[0] : NULL;
}

static void save_atoms(const Atoms* atoms, void* lammps) {
  const int64_t count[2] = {lammps_extract_setting(lammps, "nlocal"), 3};
  const int64_t step = (int64_t)lammps_get_thermo(lammps, "step");
  check(offramp_begin_step(atoms->run, step, lammps_get_thermo(lammps, "time")));
  check(offramp_write_block(atoms->id, NULL, count, lammps_extract_atom(lammps, "id")));
  check(offramp_write_block(atoms->type, NULL, count, lammps_extract_atom(lammps, "type")));
  check(offramp_write_block(atoms->position, NULL, count, vectors(lammps, "x")));
  check(offramp_write_block(atoms->velocity, NULL, count, vectors(lammps, "v")));
  check(offramp_end_step(atoms->run));
}

/* Negative unless the text is a whole number from 0 to INT_MAX. */
static int parse_count(const char* text) {
  char* end = NULL;
  errno = 0;
  const long count = strtol(text, &end, 10);
  return end == text || *end != '\0' || errno != 0 || count < 0 || count > INT_MAX ? -1
                                                                                   : (int)count;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int steps = argc == 4 || argc == 5 ? parse_count(argv[2]) : -1;
  const int every = steps >= 0 ? parse_count(argv[3]) : -1;
  if (every < 1) {
    fputs(
        "usage: mpirun lammps_atoms INPUT STEPS EVERY [CONFIG]\n"
        "INPUT is a LAMMPS script that sets a system up. STEPS and EVERY are whole numbers.\n",
        stderr);
    MPI_Finalize();
    return 2;
  }

  /* LAMMPS reports a mistake in its input and ends the job by itself. */
  char* arguments[] = {argv[0], "-log", "none"};
  void* lammps = lammps_open(3, arguments, MPI_COMM_WORLD, NULL);
  lammps_file(lammps, argv[1]);
  lammps_command(lammps, "run 0 post no");

  const Atoms atoms = open_atoms(lammps, argc == 5 ? argv[4] : NULL);
  save_atoms(&atoms, lammps);
  for (int left = steps; left > 0; left -= every) {
    char command[64];
    snprintf(command, sizeof command, "run %d pre no post no", left < every ? left : every);
    lammps_command(lammps, command);
    save_atoms(&atoms, lammps);
  }
  check(offramp_close(atoms.run));

  lammps_close(lammps);
  MPI_Finalize();
  return 0;
}
