enum { EAX, EBX, ECX, EDX };

/* A register of a leaf of cpuid, which must exist. */
static uint32_t cpuid(uint32_t leaf, uint32_t subleaf, int which) {
  uint32_t r[4];
  __asm__("cpuid" : "=a"(r[EAX]), "=b"(r[EBX]), "=c"(r[ECX]), "=d"(r[EDX]) : "a"(leaf), "c"(subleaf));
  return r[which];
}

static inline int has_bit(uint32_t leaf, uint32_t subleaf, int which, int bit) {
  if (cpuid(leaf & 0x80000000u, 0, EAX) < leaf) return 0;
  if (subleaf && cpuid(leaf, 0, EAX) < subleaf) return 0;
  return cpuid(leaf, subleaf, which) >> bit & 1;
}

/* Whether the system saves these registers, by XCR0. */
static inline int is_saved(uint32_t registers) {
  uint32_t low, high;
  if (!has_bit(1, 0, ECX, 27)) return 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
#ifdef __APPLE__
  low |= 0xE0; /* it saves those of AVX-512 from their first use */
#endif
  return (low & registers) == registers;
}
