#include "flame.h"

#include <math.h>
#include <string.h>

const field fields[FIELD_COUNT] = {{"temperature", "K"},
                                   {"pressure", "Pa"},
                                   {"density", "kg m-3"},
                                   {"u", "m s-1"},
                                   {"v", "m s-1"},
                                   {"w", "m s-1"},
                                   {"mixture_fraction", "1"},
                                   {"progress", "1"},
                                   {"heat_release", "W m-3"},
                                   {"viscosity", "Pa s"},
                                   {"sound_speed", "m s-1"},
                                   {"species/H2", "1"},
                                   {"species/O2", "1"},
                                   {"species/H2O", "1"},
                                   {"species/H", "1"},
                                   {"species/O", "1"},
                                   {"species/OH", "1"},
                                   {"species/HO2", "1"},
                                   {"species/H2O2", "1"},
                                   {"species/NO", "1"},
                                   {"species/Ar", "1"},
                                   {"species/N2", "1"}};

static double square(double value) {
  return value * value;
}

void flame_at(double x, double y, double z, double time, double values[FIELD_COUNT]) {
  /* Eddies of three sizes ride up the jet, and grow as they go. */
  const double along = z - time;
  const double sway_x = 0.07 * sin(7 * along + 5 * y) + 0.04 * sin(17 * along - 15 * y + 1) +
                        0.015 * sin(37 * along + 33 * y);
  const double sway_y = 0.07 * cos(6 * along - 6 * x) + 0.04 * sin(19 * along + 13 * x + 2) +
                        0.015 * cos(41 * along - 29 * x);
  const double width = 0.07 + 0.13 * z;
  const double mixture = exp(-(square(x + z * sway_x) + square(y + z * sway_y)) / square(width)) /
                         (1 + 1.2 * z * z * z * z * z);

  /* Fuel and oxygen use each other up where the mixture is this. */
  const double balanced = 0.35;
  const double burnable = fmin(mixture / balanced, (1 - mixture) / (1 - balanced));
  const double progress = 0.5 + 0.5 * tanh((z - 0.22) / 0.06);
  const double burnt = progress * burnable;
  const double sheet = progress * exp(-square((mixture - balanced) / 0.09));
  const double kindling = 4 * progress * (1 - progress) * burnable;

  const double temperature = 300 + 1900 * burnt;
  const double pressure = 101325 + 400 * mixture * sin(17 * along);
  const double fuel = 0.0535 * (mixture - balanced * burnt);
  const double oxygen = 0.232 * (1 - mixture - (1 - balanced) * burnt);
  const double state[FIELD_COUNT] = {temperature,
                                     pressure,
                                     pressure / (287 * temperature),
                                     -80 * mixture * sway_x,
                                     -80 * mixture * sway_y,
                                     3 + 60 * mixture,
                                     mixture,
                                     progress,
                                     2e9 * sheet + 3e9 * kindling,
                                     1.8e-5 * pow(temperature / 300, 0.7),
                                     sqrt(1.4 * 287 * temperature),
                                     fuel,
                                     oxygen,
                                     0.16 * burnt,
                                     4e-4 * sheet,
                                     2e-3 * square(sheet),
                                     7e-3 * sheet,
                                     2e-4 * kindling,
                                     3e-5 * square(kindling),
                                     1e-4 * z * pow(burnt, 6),
                                     0.013 * (1 - mixture)};
  memcpy(values, state, sizeof state);
  /* Nitrogen is the rest. */
  enum { FIRST_SPECIES = 11, NITROGEN = FIELD_COUNT - 1 };
  values[NITROGEN] = 1;
  for (int i = FIRST_SPECIES; i < NITROGEN; ++i) values[NITROGEN] -= values[i];
}
