/* Start-up code for a Cortex-M4 with no C library. It talks to the debugger by semihosting. */

#include "board.h"

extern uint32_t stack_start[], stack_end[], data_start[], data_end[], bss_start[], bss_end[];
extern const uint32_t data_image[], flash_end[];

int main(void);

enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023, PAINT = 0x5AC3A53C };

static void ask_debugger(uint32_t request, uintptr_t argument) {
  register uint32_t r0 __asm__("r0") = request;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) { ask_debugger(WRITE_TEXT, (uintptr_t)text); }

void print_number(uint32_t number) {
  const char digit[] = {(char)('0' + number % 10), 0};
  if (number >= 10) print_number(number / 10);
  print(digit);
}

static void print_size(const char *label, const void *start, const void *end) {
  print(label);
  print_number((uintptr_t)end - (uintptr_t)start);
  print(" bytes\n");
}

static void fault(void) {
  print("the CPU has faulted\n");
  ask_debugger(EXIT, FAILURE);
}

void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* switch the floating-point unit on */
  __asm__ volatile("dsb; isb" : : : "memory");
  const uint32_t *from = data_image;
  for (uint32_t *to = data_start; to != data_end; to++) *to = *from++;
  for (uint32_t *to = bss_start; to != bss_end; to++) *to = 0;

  /* The paint that is left afterwards shows how deep the stack has been. */
  uint32_t *top, *deepest = stack_start;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (volatile uint32_t *at = stack_start; at != top; at++) *at = PAINT;
  const int status = main();
  while (*deepest == PAINT) deepest++;

  print_size("flash: ", 0, flash_end);
  print_size("RAM: ", stack_start, bss_end);
  print_size("stack, as reserved in that: ", stack_start, stack_end);
  print_size("stack, as used: ", deepest, stack_end);
  ask_debugger(EXIT, status == 0 && deepest != stack_start ? SUCCESS : FAILURE);
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t *stack;
  void (*handlers[6])(void);
} vectors = {stack_end, {reset, fault, fault, fault, fault, fault}};
