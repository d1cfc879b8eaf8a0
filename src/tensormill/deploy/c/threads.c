#ifdef __APPLE__
long sysconf(int name);

static int system_cores(void) { return (int)sysconf(58 /* _SC_NPROCESSORS_ONLN */); }
#else
int sched_getaffinity(int process, size_t size, void *mask);
int open(const char *path, int flags, ...);
long read(int file, void *data, size_t size);
int close(int file);
long strtol(const char *text, char **end, int base);

/* The number at this position in a short file, or 0. */
static long number_in(const char *path, int position) {
  char text[64] = "", *rest = text;
  int file = open(path, 02000000 /* O_RDONLY | O_CLOEXEC */);
  if (file < 0) return 0;
  long length = read(file, text, sizeof text - 1);
  close(file);
  while (position--) strtol(rest, &rest, 10);
  return length > 0 ? strtol(rest, NULL, 10) : 0;
}

/* What the affinity mask and the container's quota leave to this process. */
static int system_cores(void) {
  unsigned char mask[1024] = {0};
  int cores = 0;
  sched_getaffinity(0, sizeof mask, mask);
  for (size_t bit = 0; bit < 8 * sizeof mask; bit++) cores += mask[bit / 8] >> bit % 8 & 1;
  long quota = number_in("/sys/fs/cgroup/cpu.max", 0);
  long period = number_in("/sys/fs/cgroup/cpu.max", 1);
  if (quota <= 0) {
    quota = number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
    period = number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
  }
  long allowed = quota > 0 && period > 0 ? (quota + period - 1) / period : cores;
  return allowed < cores ? (int)allowed : cores;
}
#endif

static int usable_cores(void) {
  int cores = system_cores();
  return cores < 1 ? 1 : cores < MOST_THREADS ? cores : MOST_THREADS;
}

void tensormill_close_pool(void);

/* No worker may outlive the code that it runs. */
__attribute__((destructor)) static void unload(void) { tensormill_close_pool(); }
