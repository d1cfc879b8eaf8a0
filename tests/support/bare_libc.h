/* Just enough of a C library for c_driver.c, over Linux's calls as qemu-user takes them. */
#pragma once
#include <stddef.h>

enum { stdin, stdout };

#ifdef __hexagon__
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define CALL_REGISTER "r6"
#define TRAP "trap0(#1)"
#else
enum { READ = 3, WRITE = 4, EXIT = 1 };
#define CALL_REGISTER "r7"
#define TRAP "svc #0"
#endif

static long ask(long call, long a, const void *b, long c) {
  register long number __asm__(CALL_REGISTER) = call, r0 __asm__("r0") = a;
  register long r1 __asm__("r1") = (long)b, r2 __asm__("r2") = c;
  __asm__ volatile(TRAP : "+r"(r0) : "r"(number), "r"(r1), "r"(r2) : "memory");
  return r0;
}

static size_t transfer(long call, int file, const char *data, size_t size, size_t count) {
  size_t done = 0;
  for (long step; done < size * count && (step = ask(call, file, data + done, size * count - done)) > 0;)
    done += step;
  return done == size * count ? count : 0;
}

#define fread(data, size, count, file) transfer(READ, file, (char *)(data), size, count)
#define fwrite(data, size, count, file) transfer(WRITE, file, (const char *)(data), size, count)
#define fputs(text, file) fwrite(text, 1, strlen(text), file)
#define atoi(text) 1

static void exit(int status) { ask(EXIT, status, 0, 0); }
static size_t strlen(const char *text) { return *text ? 1 + strlen(text + 1) : 0; }

/* New memory is not zero, so that half an address that was left unwritten does harm. */
int posix_memalign(void **memory, size_t alignment, size_t size) {
  static char heap[32 << 20] __attribute__((aligned(128)));
  static size_t used;
  used = (used + alignment - 1) & -alignment;
  if (size > sizeof heap - used) return 1;
  *memory = heap + used;
  while (size--) heap[used++] = (char)0xa5;
  return 0;
}

static void *malloc(size_t size) {
  void *memory = NULL;
  posix_memalign(&memory, 8, size);
  return memory;
}

void free(void *memory) {}

/* The compiler clears the driver's own arrays with these. */
void *memset(void *to, int value, size_t size) {
  while (size--) ((char *)to)[size] = (char)value;
  return to;
}

void __aeabi_memclr8(void *to, size_t size) { memset(to, 0, size); }

int main(int count, char **words);
void _start(void) { exit(main(1, NULL)); }
