/* Reads a run's steps, from its files or while it runs. Only the source differs:
 *
 *   "out"        the files in that directory
 *   "live:out"   the job that is writing there, from any node
 *
 * A reader is used by one thread at a time. All lists of dimensions are in C order. Timeouts are in
 * seconds, and a negative one waits without limit. */
#ifndef OFFRAMP_READER_H
#define OFFRAMP_READER_H

#include "offramp.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct offramp_reader offramp_reader;

typedef enum offramp_when_slow {
  OFFRAMP_SLOW_DEFAULT = 0, /* As the writer's config says. */
  OFFRAMP_SLOW_SKIP = 1,    /* The reader gets the newest step. */
  OFFRAMP_SLOW_BLOCK = 2    /* The reader gets every step, and holds the writer back. */
} offramp_when_slow;

/* Zero it, and set struct_size. */
typedef struct offramp_reader_options {
  size_t struct_size;    /* sizeof(offramp_reader_options) */
  const char* output;    /* Files: which output, if the directory holds several. */
  const char* variables; /* Patterns between commas: "fluid, t*, !tracer". NULL means all. */
  const char* where;     /* Keeps the rows of joined variables for which it holds. */
  const char* filters;   /* [[filter]] tables, as in a config. They run where the data is. */
  int64_t every;         /* Only the steps whose number this divides. */
  offramp_when_slow when_slow;
} offramp_reader_options;

/* options may be NULL. A live source waits for its writer: after OFFRAMP_TIMEOUT, as after an
 * error, *reader is NULL. */
int offramp_reader_open(offramp_reader** reader, const char* source,
                        const offramp_reader_options* options, double timeout_s);

/* The same on every rank of comm, which is used only until it returns. All ranks then see the same
 * steps, so none gets a step before all have asked for it. Each may have variables of its own;
 * where, filters, every and when_slow are rank 0's. */
int offramp_reader_open_comm(offramp_reader** reader, const char* source,
                             const offramp_reader_options* options, double timeout_s,
                             const offramp_comm* comm);

/* Replaces where and filters, from the next step on. Either may be NULL. A mistake is refused with
 * its position, and changes nothing. Among several ranks, all make the same call. */
int offramp_reader_push(offramp_reader* reader, const char* where, const char* filters);

int offramp_reader_close(offramp_reader* reader);

/* ---- Steps ---- */

typedef struct offramp_step_info {
  size_t struct_size; /* The caller sets it to sizeof(offramp_step_info). */
  int64_t number;
  double time;
  int64_t skipped; /* The steps that this reader has missed so far. */
  int64_t variable_count;
  int rank_count; /* The writer's. */
} offramp_step_info;

/* Lets the open step go, and waits for a later one. OFFRAMP_END after the last step of a writer
 * that closed, and then step has only `skipped`. OFFRAMP_ERR_DAEMON if the writer died instead.
 * After OFFRAMP_TIMEOUT, or an error in one step's filters, it may be called again. */
int offramp_reader_next(offramp_reader* reader, double timeout_s, offramp_step_info* step);

/* Lets the open step go, and asks for no other yet. */
int offramp_reader_release(offramp_reader* reader);

/* ---- The open step. Pointers that these give hold until it is let go. ---- */

/* The variables are in the order of their names. */
int offramp_reader_name(offramp_reader* reader, int64_t index, const char** name);

typedef struct offramp_variable_info {
  size_t struct_size; /* The caller sets it to sizeof(offramp_variable_info). */
  offramp_type type;
  int ndims;      /* 1 for text, whose shape is its length in bytes. */
  unsigned flags; /* OFFRAMP_CONSTANT, and OFFRAMP_PER_RANK, which has blocks but no shape. */
  int is_joined;
  int is_indexed;      /* Its blocks' rows lie where their indexes say. */
  int64_t block_count; /* Of those that are not empty. */
  int64_t shape[OFFRAMP_MAX_DIMS];
} offramp_variable_info;

int offramp_reader_inquire(offramp_reader* reader, const char* name, offramp_variable_info* info);

/* Copies any box, however the writer's blocks lie. NULL start and count mean all of it. Numbers
 * are converted to type; one that it cannot hold is an error, not a wrong value. Text is read as
 * OFFRAMP_TEXT, with no terminating zero. */
int offramp_reader_read(offramp_reader* reader, const char* name, offramp_type type, int ndims,
                        const int64_t* start, const int64_t* count, void* data);

typedef struct offramp_block_info {
  size_t struct_size; /* The caller sets it to sizeof(offramp_block_info). */
  int rank;           /* That wrote it. */
  int can_lease;      /* It lies in this node's memory. */
  int64_t start[OFFRAMP_MAX_DIMS];
  int64_t count[OFFRAMP_MAX_DIMS];
  int64_t strides[OFFRAMP_MAX_DIMS]; /* Of a lease, in elements. There may be ghosts between. */
} offramp_block_info;

/* Blocks are as the ranks wrote them, in rank order. A file keeps only those of joined and per-rank
 * variables: any other variable is one block there. */
int offramp_reader_block(offramp_reader* reader, const char* name, int64_t block,
                         offramp_block_info* info);
int offramp_reader_read_block(offramp_reader* reader, const char* name, int64_t block,
                              offramp_type type, void* data);
/* The global row of each row of an indexed block. */
int offramp_reader_read_index(offramp_reader* reader, const char* name, int64_t block,
                              int64_t* rows);

/* The block's first element where it lies, read-only and with no copy. */
int offramp_reader_lease(offramp_reader* reader, const char* name, int64_t block,
                         const void** data);

/* path is a variable, a group, or "/". Text has a terminating zero, which count leaves out. */
int offramp_reader_attribute(offramp_reader* reader, const char* path, const char* name,
                             offramp_type* type, int64_t* count, const void** values);

/* All that is said of the data, as JSON. See docs/live.md. */
int offramp_reader_describe(offramp_reader* reader, const char** json);

#ifdef __cplusplus
}
#endif

#endif /* OFFRAMP_READER_H */
