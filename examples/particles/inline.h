/* For comparison: what particles.toml asks of offramp, done by the ranks themselves. */
#ifndef PARTICLES_INLINE_H
#define PARTICLES_INLINE_H

#include "solver.h"

/* Collective. Each rank writes its fast particles to particles-inline/<step>-<rank>.raw, attribute
 * after attribute, and rank 0 the histograms' counts to <step>-counts.raw. All is synced. kept is
 * room for as many particles. */
void analyse_inline(const Particles* particles, Particles* kept, int64_t step);

#endif
