/* What the start-up code gives the program. */
#include <stdint.h>

void print(const char *text);
void print_number(uint32_t number);
