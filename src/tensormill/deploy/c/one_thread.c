static int usable_cores(void) { return 1; }
