/* Linked into every MPI program that the tests run under AddressSanitizer. MPI libraries leak
 * from modules that they have unloaded, which no suppression can name. The client's own leaks are
 * caught in the programs that use no MPI. */

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the sanitizer's. */
int __lsan_is_turned_off(void) {
  return 1;
}
