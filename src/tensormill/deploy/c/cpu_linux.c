unsigned long getauxval(unsigned long type);

static inline int hwcap(int bit) { return getauxval(16 /* AT_HWCAP */) >> bit & 1; }
static inline int hwcap2(int bit) { return getauxval(26 /* AT_HWCAP2 */) >> bit & 1; }
