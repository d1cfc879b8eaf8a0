/* Runs an exported model on tensors from the standard input, and writes its outputs.
 *
 * A run is each input in turn: its rank, its shape (int64s) and its data. The answer is a status,
 * and then each output in that form, or else the length of the message and the message.
 * Compile it with -DHEADER='"libnet.h"'. Its argument, if any, is the number of threads.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include HEADER

static size_t size_of(const net_tensor *tensor, const net_info *info) {
  size_t size = (size_t)info->element_size;
  for (int axis = 0; axis < tensor->rank; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

static void put(int64_t number) { fwrite(&number, 8, 1, stdout); }

static int fail(int status, const char *message) {
  put(status);
  put((int64_t)strlen(message));
  fputs(message, stdout);
  return 0;
}

static int read_tensor(net_tensor *tensor, const net_info *info) {
  int64_t rank;
  if (!fread(&rank, 8, 1, stdin)) return 0;
  tensor->rank = (int)rank;
  if (fread(tensor->shape, 8, (size_t)rank, stdin) != (size_t)rank) exit(2);
  size_t size = size_of(tensor, info);
  tensor->data = malloc(size);
  if (fread(tensor->data, 1, size, stdin) != size) exit(2);
  return 1;
}

int main(int count, char **words) {
  net_context *context;
  net_tensor inputs[NET_INPUT_COUNT], outputs[NET_OUTPUT_COUNT] = {{0}};
  int status = net_create(&context);
  if (status) return fail(status, net_error(NULL));
  if (count > 1 && net_set_threads(context, atoi(words[1]))) return 2;
  while (read_tensor(inputs, net_input(0))) {
    for (int at = 1; at < NET_INPUT_COUNT; at++) read_tensor(inputs + at, net_input(at));
    if ((status = net_run(context, inputs, outputs))) fail(status, net_error(context));
    else put(status);
    for (int at = 0; !status && at < NET_OUTPUT_COUNT; at++) {
      put(outputs[at].rank);
      fwrite(outputs[at].shape, 8, (size_t)outputs[at].rank, stdout);
      fwrite(outputs[at].data, 1, size_of(outputs + at, net_output(at)), stdout);
    }
    for (int at = 0; at < NET_INPUT_COUNT; at++) free(inputs[at].data);
  }
  net_free(context);
  return 0;
}
