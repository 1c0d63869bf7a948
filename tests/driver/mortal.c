/* Preloaded into offrampd, this has each worker kill itself just before or after one of the system
 * calls that others can see the effect of. A kill from outside seldom hits those moments.
 *
 * MORTAL="SEED DEATHS CALLS": so many workers die, each within so many calls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static unsigned long seed;
static unsigned long deaths_left;
static unsigned long most_calls;
static long next_moment;
static atomic_long moments_left;

/* Every fourth lives for longer, so that later parts of a run have deaths too. */
static void before_fork(void) {
  const unsigned long moments = 2 * most_calls;
  unsigned state = (unsigned)(seed++ * 2654435761U);
  next_moment = 1 + (long)((unsigned long)rand_r(&state) % moments);
  if (deaths_left % 4 == 1) next_moment += (long)(2 * moments);
  if (deaths_left == 0) next_moment = 0;
  if (deaths_left > 0) --deaths_left;
}

static void in_child(void) {
  moments_left = next_moment;
}

__attribute__((constructor)) static void arm(void) {
  char* text = getenv("MORTAL");
  if (text == NULL) return;
  seed = strtoul(text, &text, 10);
  deaths_left = strtoul(text, &text, 10);
  most_calls = strtoul(text, &text, 10);
  pthread_atfork(before_fork, NULL, in_child);
}

static void pass_moment(void) {
  if (moments_left > 0 && --moments_left == 0) kill(getpid(), SIGKILL);
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define MORTAL(type, name, parameters, arguments) \
  type name parameters {                          \
    type(*real) parameters = NULL;                \
    *(void**)&real = dlsym(RTLD_NEXT, #name);     \
    pass_moment();                                \
    const type result = real arguments;           \
    pass_moment();                                \
    return result;                                \
  }

MORTAL(ssize_t, pwrite, (int fd, const void* bytes, size_t size, off_t at), (fd, bytes, size, at))
MORTAL(ssize_t, sendmsg, (int fd, const struct msghdr* header, int flags), (fd, header, flags))
MORTAL(int, renameat2, (int from_fd, const char* from, int to_fd, const char* to, unsigned flags),
       (from_fd, from, to_fd, to, flags))
MORTAL(int, rename, (const char* from, const char* to), (from, to))
MORTAL(int, unlink, (const char* path), (path))
MORTAL(int, remove, (const char* path), (path))
MORTAL(int, fsync, (int fd), (fd))
MORTAL(int, fdatasync, (int fd), (fd))
MORTAL(int, ftruncate, (int fd, off_t size), (fd, size))
MORTAL(int, madvise, (void* address, size_t size, int advice), (address, size, advice))
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
