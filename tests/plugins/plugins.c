/* Plugins for tests/system/test_plugins.py. */
#include <offramp_plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRY(call)                  \
  do {                             \
    const int status = (call);     \
    if (status < 0) return status; \
  } while (0)

enum { MAX_VALUES = 4096 };

/* Publishes twice each block of a float64 variable of one or two dimensions, from its lease. */
int twice(offramp_plugin* plugin) {
  const char* name = offramp_plugin_argument(plugin, "variable", "u");
  offramp_variable_info variable = {.struct_size = sizeof variable};
  TRY(offramp_reader_inquire(plugin->reader, name, &variable));
  for (int64_t i = 0; i < variable.block_count; ++i) {
    offramp_block_info block = {.struct_size = sizeof block};
    const void* first = NULL;
    TRY(offramp_reader_block(plugin->reader, name, i, &block));
    TRY(offramp_reader_lease(plugin->reader, name, i, &first));
    char* page = (char*)first - (uintptr_t)first % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (mprotect(page, 1, PROT_WRITE) == 0) return offramp_plugin_fail(plugin, "it can write");
    double values[MAX_VALUES];
    const int64_t width = variable.ndims == 2 ? block.count[1] : 1;
    for (int64_t at = 0; at < block.count[0] * width; ++at) {
      values[at] = 2 * ((const double*)first)[at / width * block.strides[0] + at % width];
    }
    const offramp_result result = {.struct_size = sizeof result,
                                   .type = OFFRAMP_FLOAT64,
                                   .units = "K",
                                   .like = name,
                                   .like_block = i};
    TRY(offramp_plugin_publish(plugin, plugin->name, &result, values));
  }
  return OFFRAMP_OK;
}

static void say_goodbye(void) {
  puts("goodbye");
}

/* Publishes a row for each call: who it is, what it sees, and how often it has been called. */
int analyse(offramp_plugin* plugin) {
  static int64_t calls = 0;
  if (plugin->state == NULL) atexit(say_goodbye);
  plugin->state = &calls;
  if (offramp_reader_close(plugin->reader) != OFFRAMP_ERR_STATE) abort();
  offramp_variable_info u = {.struct_size = sizeof u};
  TRY(offramp_reader_inquire(plugin->reader, "u", &u));
  const int64_t row[] = {plugin->rank,           plugin->node,  plugin->node_count,
                         plugin->variable_count, u.block_count, ++calls};
  const offramp_result result = {.struct_size = sizeof result,
                                 .type = OFFRAMP_INT64,
                                 .ndims = 2,
                                 .shape = (const int64_t[]){OFFRAMP_JOINED, 6},
                                 .count = (const int64_t[]){1, 6}};
  return offramp_plugin_publish(plugin, plugin->name, &result, row);
}

int together(offramp_plugin* plugin) {
  double values[3] = {plugin->node + 1, plugin->node + 1, plugin->node + 1};
  TRY(offramp_plugin_reduce(plugin, OFFRAMP_SUM, &values[0], 1));
  TRY(offramp_plugin_reduce(plugin, OFFRAMP_MIN, &values[1], 1));
  TRY(offramp_plugin_reduce(plugin, OFFRAMP_MAX, &values[2], 1));
  TRY(offramp_plugin_reduce(plugin, OFFRAMP_SUM, NULL, 0));
  const offramp_piece* pieces = NULL;
  TRY(offramp_plugin_gather(plugin, "xyz", 3 - 3 * (size_t)plugin->node, &pieces));
  char text[400];
  snprintf(text, sizeof text, "%g %g %g [%.*s] [%.*s] %g %s %s", values[0], values[1], values[2],
           (int)pieces[0].size_bytes, (const char*)pieces[0].data, (int)pieces[1].size_bytes,
           (const char*)pieces[1].data, plugin->time, plugin->event, plugin->arguments);
  const offramp_result result = {.struct_size = sizeof result, .type = OFFRAMP_TEXT};
  return offramp_plugin_publish(plugin, plugin->name, &result, text);
}

int chatter(offramp_plugin* plugin) {
  for (int i = 0; i < 20000; ++i) printf("line %d of {} \033[31m%s\n", i, plugin->name);
  return OFFRAMP_OK;
}

/* Notes its process, and waits for a file. */
int linger(offramp_plugin* plugin) {
  FILE* calls = fopen(plugin->node == 0 ? "calls0" : "calls1", "a");
  if (calls == NULL) return offramp_plugin_fail(plugin, "cannot note the call");
  fprintf(calls, "%d %d\n", (int)getpid(), (int)plugin->step);
  fclose(calls);
  while (access("go on", F_OK) != 0) usleep(2000);
  return OFFRAMP_OK;
}

static void misbehave(offramp_plugin* plugin, char how) {
  const int64_t four[] = {4};
  const double values[4] = {0};
  offramp_result result = {
      .struct_size = sizeof result, .type = OFFRAMP_FLOAT64, .ndims = 1, .shape = four};
  if (how == 'a') abort();
  if (how == 'x') {
    puts("out of luck");
    exit(7);
  }
  if (how == 'n' && write(3, "nonsense", 8) != 8) abort();
  if (how == 'f') offramp_plugin_fail(plugin, "the flame is out");
  if (how == 'c') offramp_plugin_publish_scalar(plugin, "u", 1);
  if (how == 'g') offramp_plugin_publish_scalar(plugin, "u/inner", 1);
  if (how == 'e') offramp_plugin_publish_scalar(plugin, "elsewhere", 1);
  if (how == 't') offramp_plugin_publish_scalar(plugin, "time", 1);
  if (how == 'p') offramp_plugin_publish_picture(plugin, "picture", "GIF89a..", 8);
  if (how == 'd') offramp_plugin_publish_picture(plugin, "../up", "\x89PNG\r\n\x1a\n", 8);
  if (how == 'r') offramp_plugin_reduce(plugin, OFFRAMP_MAX, (double[]){1}, 1);
  if (how == 'z') offramp_plugin_publish(plugin, "some", &result, NULL);
  result.start = four;
  if (how == 'o') offramp_plugin_publish(plugin, "some", &result, values);
  if (how != 'l') return;
  for (;;) {
    void** more = malloc(1 << 20);
    if (more == NULL) abort();
    memset(more, 1, 1 << 20);
    *more = plugin->state;
    *(void* volatile*)&plugin->state = more;
  }
}

/* Sums over the nodes, and ignores errors. On node 1, the step's letter of `script` goes wrong. */
int faulty(offramp_plugin* plugin) {
  const char how = offramp_plugin_argument(plugin, "script", "")[plugin->step];
  if (plugin->node == 1) misbehave(plugin, how);
  double sum = plugin->node + 1;
  if (offramp_plugin_argument(plugin, "alone", NULL) == NULL) {
    offramp_plugin_reduce(plugin, OFFRAMP_SUM, &sum, 1);
  }
  if (plugin->node == 1 && how == 'A') abort();
  const offramp_result result = {
      .struct_size = sizeof result,
      .type = plugin->node == 1 && how == 'y' ? OFFRAMP_INT64 : OFFRAMP_FLOAT64};
  offramp_plugin_publish(plugin, plugin->name, &result, &sum);
  return plugin->node == 1 && how == '3' ? 3 : OFFRAMP_OK;
}
