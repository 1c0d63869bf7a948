#include "solver.h"

#include <inttypes.h>
#include <math.h>
#include <stddef.h>

#include "fail.h"

static const double cold_k = 300;            /* T0 */
static const double heat_of_fuel_k = 1500;   /* q */
static const double reaction_per_s = 20;     /* k */
static const double heat_diffusivity = 2e-3; /* kappa, in m^2/s */
static const double fuel_diffusivity = 1e-3; /* D, in m^2/s */
static const double flow_a = 1.0;            /* The flow's amplitudes, in m/s. */
static const double flow_b = 0.8;
static const double flow_c = 0.6;

static double* allocate(int64_t count) {
  double* values = calloc((size_t)count, sizeof *values);
  if (values == NULL) fail("no memory for %" PRId64 " values", count);
  return values;
}

/* Where the row of the block at (k, j) begins, past the ghosts. */
static int64_t row_at(const Solver* s, int64_t k, int64_t j) {
  return (k + 1) * s->stride[Z] + (j + 1) * s->stride[Y] + 1;
}

static int64_t padded_size(const Solver* s) {
  return (s->count[Z] + 2) * s->stride[Z];
}

/* Blocks differ in size wherever the ranks along an axis do not divide its points. */
static void decompose(Solver* s, MPI_Comm comm) {
  const int periodic[3] = {1, 1, 1};
  int size = 0;
  int place[3];
  MPI_Comm_size(comm, &size);
  MPI_Dims_create(size, 3, s->ranks);
  MPI_Cart_create(comm, 3, s->ranks, periodic, 0, &s->comm);
  MPI_Comm_rank(s->comm, &s->rank);
  MPI_Cart_coords(s->comm, s->rank, 3, place);
  for (int d = 0; d < 3; ++d) {
    if (s->shape[d] < s->ranks[d]) {
      fail("%d ranks along %c cannot share %" PRId64 " points: raise --size", s->ranks[d], "zyx"[d],
           s -> shape[d]);
    }
    s->start[d] = s->shape[d] * place[d] / s->ranks[d];
    s->count[d] = s->shape[d] * (place[d] + 1) / s->ranks[d] - s->start[d];
  }
  s->stride[X] = 1;
  s->stride[Y] = s->count[X] + 2;
  s->stride[Z] = (s->count[Y] + 2) * s->stride[Y];
}

/* face[d] is the layer of ghosts before the block in dimension d. */
static void describe_faces(Solver* s) {
  for (int d = 0; d < 3; ++d) {
    int padded[3];
    int count[3];
    int start[3];
    for (int e = 0; e < 3; ++e) {
      padded[e] = (int)s->count[e] + 2;
      count[e] = e == d ? 1 : (int)s->count[e];
      start[e] = e == d ? 0 : 1;
    }
    MPI_Type_create_subarray(3, padded, count, start, MPI_ORDER_C, MPI_DOUBLE, &s->face[d]);
    MPI_Type_commit(&s->face[d]);
  }
}

static void exchange_halo(const Solver* s, double* values) {
  for (int d = 0; d < 3; ++d) {
    int below = 0;
    int above = 0;
    MPI_Cart_shift(s->comm, d, 1, &below, &above);
    double* first = values + s->stride[d];
    double* last = values + s->count[d] * s->stride[d];
    MPI_Sendrecv(last, 1, s->face[d], above, 0, values, 1, s->face[d], below, 0, s->comm,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(first, 1, s->face[d], below, 1, last + s->stride[d], 1, s->face[d], above, 1,
                 s->comm, MPI_STATUS_IGNORE);
  }
}

/* Short enough that a new value is a weighted mean of old ones, which keeps the scheme stable. */
static double stable_step_s(const Solver* s) {
  const double fastest[3] = {flow_c + flow_b, flow_b + flow_a, flow_a + flow_c};
  double rate_per_s = 4 * reaction_per_s;
  for (int d = 0; d < 3; ++d) {
    const double h = s->spacing_m[d];
    rate_per_s += fastest[d] / h + 2 * heat_diffusivity / (h * h);
  }
  return 1 / rate_per_s;
}

static void ignite(Solver* s) {
  for (int64_t k = 0; k < s->count[Z]; ++k) {
    for (int64_t j = 0; j < s->count[Y]; ++j) {
      for (int64_t i = 0; i < s->count[X]; ++i) {
        const int64_t at = row_at(s, k, j) + i;
        const double burnt = exp(-2 * (3 + s->cosine[X][i] + s->cosine[Y][j] + s->sine[Z][k]));
        s->fields[TEMPERATURE].values[at] = cold_k + heat_of_fuel_k * burnt;
        s->fields[FUEL].values[at] = (1 - burnt) * (0.75 + 0.25 * s->sine[X][i] * s->sine[Y][j]);
      }
    }
  }
}

static void react(Solver* s) {
  const double* temperature = s->fields[TEMPERATURE].values;
  const double* fuel = s->fields[FUEL].values;
  double* heat_release = s->fields[HEAT_RELEASE].values;
  const int64_t size = padded_size(s);
  for (int64_t at = 0; at < size; ++at) {
    const double rise = temperature[at] - cold_k;
    heat_release[at] = reaction_per_s / heat_of_fuel_k * fuel[at] * rise * rise;
  }
}

/* Advection and diffusion along one axis. Upwinding is a centred difference plus a diffusion of
 * |velocity| h / 2, which needs no branch. */
static inline double change_along(const double* at, int64_t stride, double velocity,
                                  double diffusivity, double per_m) {
  const double slope = (at[stride] - at[-stride]) * 0.5;
  const double curvature = at[stride] - 2 * at[0] + at[-stride];
  return per_m * ((diffusivity * per_m + 0.5 * fabs(velocity)) * curvature - velocity * slope);
}

/* Advances one field, whose source is yield times the heat release. */
static void transport(Solver* s, Field* field, double diffusivity, double yield) {
  exchange_halo(s, field->values);
  const double per_m[3] = {1 / s->spacing_m[Z], 1 / s->spacing_m[Y], 1 / s->spacing_m[X]};
  const double step_s = s->step_s;
  const double* source = s->fields[HEAT_RELEASE].values;
  double* restrict next = s->spare;
  for (int64_t k = 0; k < s->count[Z]; ++k) {
    for (int64_t j = 0; j < s->count[Y]; ++j) {
      const int64_t row = row_at(s, k, j);
      const double u = flow_a * s->sine[Z][k] + flow_c * s->cosine[Y][j];
      const double v_of_z = flow_a * s->cosine[Z][k];
      const double w_of_y = flow_c * s->sine[Y][j];
      for (int64_t i = 0; i < s->count[X]; ++i) {
        const double v = flow_b * s->sine[X][i] + v_of_z;
        const double w = w_of_y + flow_b * s->cosine[X][i];
        const double* at = field->values + row + i;
        const double change = change_along(at, 1, u, diffusivity, per_m[X]) +
                              change_along(at, s->stride[Y], v, diffusivity, per_m[Y]) +
                              change_along(at, s->stride[Z], w, diffusivity, per_m[Z]);
        next[row + i] = *at + step_s * (change + yield * source[row + i]);
      }
    }
  }
  s->spare = field->values;
  field->values = next;
}

Solver solver_create(const int64_t shape[3], MPI_Comm comm) {
  Solver s = {.shape = {shape[Z], shape[Y], shape[X]},
              .fields = {[TEMPERATURE] = {"temperature", "K"},
                         [FUEL] = {"fuel", "1"},
                         [HEAT_RELEASE] = {"heat_release", "K s-1"}}};
  decompose(&s, comm);
  describe_faces(&s);
  for (int d = 0; d < 3; ++d) {
    s.spacing_m[d] = 1 / (double)shape[d];
    s.sine[d] = allocate(s.count[d]);
    s.cosine[d] = allocate(s.count[d]);
    for (int64_t i = 0; i < s.count[d]; ++i) {
      const double angle = 2 * M_PI * (double)(s.start[d] + i) * s.spacing_m[d];
      s.sine[d][i] = sin(angle);
      s.cosine[d][i] = cos(angle);
    }
  }
  s.step_s = stable_step_s(&s);
  for (int f = 0; f < FIELDS; ++f) s.fields[f].values = allocate(padded_size(&s));
  s.spare = allocate(padded_size(&s));
  ignite(&s);
  react(&s);
  return s;
}

void solver_advance(Solver* solver) {
  transport(solver, &solver->fields[TEMPERATURE], heat_diffusivity, 1);
  transport(solver, &solver->fields[FUEL], fuel_diffusivity, -1 / heat_of_fuel_k);
  react(solver);
  solver->step += 1;
  solver->time_s = (double)solver->step * solver->step_s;
}

double solver_mean(const Solver* solver, int field) {
  double sum = 0;
  for (int64_t k = 0; k < solver->count[Z]; ++k) {
    for (int64_t j = 0; j < solver->count[Y]; ++j) {
      const double* row = solver->fields[field].values + row_at(solver, k, j);
      for (int64_t i = 0; i < solver->count[X]; ++i) sum += row[i];
    }
  }
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, solver->comm);
  return sum / (double)(solver->shape[Z] * solver->shape[Y] * solver->shape[X]);
}

void solver_destroy(Solver* solver) {
  for (int f = 0; f < FIELDS; ++f) free(solver->fields[f].values);
  free(solver->spare);
  for (int d = 0; d < 3; ++d) {
    free(solver->sine[d]);
    free(solver->cosine[d]);
    MPI_Type_free(&solver->face[d]);
  }
  MPI_Comm_free(&solver->comm);
}
