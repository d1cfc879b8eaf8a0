// Fibers for threads.h. Only the first switch to each is by ucontext, which makes system calls.
#include "threads.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

uint3 blockIdx, threadIdx;

namespace emulation {
namespace {

enum State { READY, AT_BARRIER, IN_WARP, ENDED };
struct Fiber {
  jmp_buf resume;
  bool exists;
  State state;
  int barrier_line;
  uint3 index;
};

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 20;
Fiber fibers[MOST_THREADS];
const void* shown[MOST_THREADS];
jmp_buf scheduler, failure;
char message[256];
int current;
void (*kernel)(void**);
void** arguments;

void wait(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    kernel(arguments);
    shown[current] = nullptr;
    wait(ENDED);
  }
}

void resume(int thread) {
  static char* stacks[MOST_THREADS];
  Fiber& fiber = fibers[current = thread];
  threadIdx = fiber.index;
  if (_setjmp(scheduler)) return;
  if (fiber.exists) _longjmp(fiber.resume, 1);
  if (!stacks[thread]) stacks[thread] = static_cast<char*>(malloc(STACK_BYTES));
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
  makecontext(&start, serve, 0);
  fiber.exists = true;
  setcontext(&start);
}

// A warp goes as far as it can before the next starts, so that a missing barrier is seen.
void run_warp(int first, int end) {
  for (bool is_meeting = true; is_meeting;) {
    int meeting = 0, waiting = 0;
    for (int thread = first; thread < end; ++thread) {
      if (fibers[thread].state != ENDED) resume(thread);
      meeting += fibers[thread].state == IN_WARP;
      waiting += fibers[thread].state == AT_BARRIER;
    }
    if (meeting && waiting) fail("only some threads of a warp reach one of its operations");
    is_meeting = meeting;
  }
}

void run_block(int count) {
  for (int thread = 0; thread < count; ++thread) fibers[thread].state = READY;
  memset(shown, 0, sizeof shown);
  do {
    for (int first = 0; first < count; first += WARP) {
      run_warp(first, first + WARP < count ? first + WARP : count);
    }
    for (Fiber* fiber = fibers; fiber < fibers + count; ++fiber) {
      bool is_elsewhere = fiber->state == AT_BARRIER && fiber->barrier_line != fibers->barrier_line;
      if (fiber->state != fibers->state || is_elsewhere) fail("only some threads reach a barrier");
    }
  } while (fibers->state != ENDED);
}

}  // namespace

void fail(const char* what, int line) {
  snprintf(message, sizeof message, "%d %s", line, what);
  _longjmp(failure, 1);
}

int lane() { return current % WARP; }

void barrier(int line) {
  fibers[current].barrier_line = line;
  wait(AT_BARRIER);
}

const void* const* meet(const void* mine) {
  shown[current] = mine;
  wait(IN_WARP);
  return shown + current / WARP * WARP;
}

void leave() { wait(IN_WARP); }

void poison(void* array, unsigned long bytes) {
  if (current == 0) memset(array, 0xff, bytes);
}

// The result is null, or a line of the source and what went wrong there.
extern "C" const char* launch(void (*entry)(void**), void** given, uint3* blocks, uint3* threads) {
  if (_setjmp(failure)) {
    for (Fiber& fiber : fibers) fiber.exists = false;
    return message;
  }
  kernel = entry, arguments = given;
  unsigned count = threads->x * threads->y * threads->z;
  if (count < 1 || count > MOST_THREADS) fail("a block has from 1 to 1024 threads");
  for (unsigned at = 0; at < count; ++at) {
    fibers[at].index = {at % threads->x, at / threads->x % threads->y, at / threads->x / threads->y};
  }
  for (blockIdx.z = 0; blockIdx.z < blocks->z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < blocks->y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < blocks->x; ++blockIdx.x) run_block(count);
  return nullptr;
}

// What the compiler's sanitizers call.
struct Place { const char* file; int line; };
#define ON(event, what) \
  extern "C" void __ubsan_handle_##event(Place* place) { fail(what, place->line); }
ON(type_mismatch_v1, "an access is misaligned")
ON(out_of_bounds, "an index lies outside its array")
ON(add_overflow, "a signed integer overflows")
ON(sub_overflow, "a signed integer overflows")
ON(mul_overflow, "a signed integer overflows")
ON(negate_overflow, "a signed integer overflows")
ON(divrem_overflow, "a division is undefined")
ON(shift_out_of_bounds, "a shift is undefined")
ON(float_cast_overflow, "a float does not fit the integer that it is cast to")

}  // namespace emulation
