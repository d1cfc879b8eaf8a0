long syscall(long number, ...);
int fork(void);
int waitpid(int process, int *status, int options);
void (*signal(int number, void (*handler)(int)))(int);
void _exit(int status);
int *__errno_location(void);

static inline int hwprobe(int bit) {
  int64_t pair[2] = {4 /* RISCV_HWPROBE_KEY_IMA_EXT_0 */, 0};
  return !syscall(258 /* riscv_hwprobe */, pair, 1L, 0L, NULL, 0L) && pair[1] >> bit & 1;
}

static inline long vector_bits(void) {
  long bytes;
  __asm__ volatile("csrr %0, 0xc22" : "=r"(bytes)); /* vlenb */
  return 8 * bytes;
}

static inline int has_succeeded(int child) {
  int status = 1;
  while (child > 0 && waitpid(child, &status, 0) < 0 && *__errno_location() == 4 /* EINTR */) {}
  return !status;
}

/* Older kernels and emulators run extensions that they do not report. A child tries one out. */
#define RUNS(instruction)                              \
  __extension__({                                      \
    int child = fork();                                \
    if (!child) {                                      \
      signal(4 /* SIGILL */, _exit);                   \
      __asm__ volatile(".4byte " #instruction);        \
      _exit(0);                                        \
    }                                                  \
    has_succeeded(child);                              \
  })
