int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

static inline int is_set(const char *name) {
  int value = 0;
  size_t size = sizeof value;
  return !sysctlbyname(name, &value, &size, NULL, 0) && value;
}
