/* A plugin with the scope "global": the share of the grid that is hotter than a threshold. */
#include <offramp_plugin.h>
#include <stdlib.h>

/* Counts the values above the threshold in a block of three dimensions, where it lies. */
static double count_hot(const double* first, const offramp_block_info* block, double threshold) {
  double hot = 0;
  for (int64_t z = 0; z < block->count[0]; ++z) {
    for (int64_t y = 0; y < block->count[1]; ++y) {
      const double* row = first + z * block->strides[0] + y * block->strides[1];
      for (int64_t x = 0; x < block->count[2]; ++x) hot += row[x] > threshold;
    }
  }
  return hot;
}

int analyse(offramp_plugin* plugin) {
  const double threshold = strtod(offramp_plugin_argument(plugin, "threshold", "1000"), NULL);
  offramp_variable_info variable = {.struct_size = sizeof variable};
  int status = offramp_reader_inquire(plugin->reader, "temperature", &variable);
  if (status != OFFRAMP_OK) return status;
  if (variable.type != OFFRAMP_FLOAT64 || variable.ndims != 3) {
    return offramp_plugin_fail(plugin, "temperature must be float64, in three dimensions");
  }

  double counts[2] = {0, 0}; /* hot, and all */
  for (int64_t i = 0; i < variable.block_count; ++i) {
    offramp_block_info block = {.struct_size = sizeof block};
    const void* values = NULL;
    status = offramp_reader_block(plugin->reader, "temperature", i, &block);
    if (status == OFFRAMP_OK)
      status = offramp_reader_lease(plugin->reader, "temperature", i, &values);
    if (status != OFFRAMP_OK) return status;
    counts[0] += count_hot(values, &block, threshold);
    counts[1] += (double)(block.count[0] * block.count[1] * block.count[2]);
  }

  status = offramp_plugin_reduce(plugin, OFFRAMP_SUM, counts, 2);
  if (status != OFFRAMP_OK) return status;
  return offramp_plugin_publish_scalar(plugin, "hot_share", counts[0] / counts[1]);
}
