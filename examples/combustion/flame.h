/* A lifted hydrogen jet flame that flickers, as a formula of place and time rather than a solver.
 * It has the fields of a reacting flow, and about their looks. */
#ifndef FLAME_H
#define FLAME_H

enum { FIELD_COUNT = 22 };

typedef struct field {
  const char* name;
  const char* units;
} field;

extern const field fields[FIELD_COUNT];

/* x and y run from -0.5 to 0.5, and z from 0 at the nozzle to 1.5. */
void flame_at(double x, double y, double z, double time, double values[FIELD_COUNT]);

#endif
