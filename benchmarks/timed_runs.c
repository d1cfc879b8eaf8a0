/* Times an exported model: timed_runs THREADS SECONDS < inputs > outputs 2> times
 *
 * A tensor is its rank and its shape, as int64s, and then its data.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "libnet.h"

static size_t count_of(const net_tensor *tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
  return count;
}

static void take(void *data, size_t size, size_t count) {
  if (!data || fread(data, size, count, stdin) != count) exit(2);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int count, char **words) {
  net_context *context = NULL;
  net_tensor inputs[NET_INPUT_COUNT], outputs[NET_OUTPUT_COUNT] = {{0}};
  for (int at = 0; at < NET_INPUT_COUNT; at++) {
    size_t size = (size_t)net_input(at)->element_size;
    int64_t rank;
    take(&rank, 8, 1);
    take(inputs[at].shape, 8, (size_t)(inputs[at].rank = (int)rank));
    take(inputs[at].data = malloc(size * count_of(inputs + at)), size, count_of(inputs + at));
  }
  /* The first run maps the weights and takes the memory, and is not timed. */
  int failed = count != 3 || net_create(&context) || net_set_threads(context, atoi(words[1])) ||
               net_run(context, inputs, outputs);
  double total = 0;
  for (int runs = 0; !failed && (runs < 3 || total < atof(words[2])); runs++) {
    double start = now();
    failed = net_run(context, inputs, outputs);
    double elapsed = now() - start;
    fprintf(stderr, "%.9f\n", elapsed);
    total += elapsed;
  }
  if (failed) fprintf(stderr, "%s\n", net_error(context));
  for (int at = 0; !failed && at < NET_OUTPUT_COUNT; at++) {
    int64_t rank = outputs[at].rank;
    fwrite(&rank, 8, 1, stdout);
    fwrite(outputs[at].shape, 8, (size_t)rank, stdout);
    fwrite(outputs[at].data, (size_t)net_output(at)->element_size, count_of(outputs + at), stdout);
  }
  return failed;
}
