/* Classifies made-up images with an exported model, and prints the best class of each. */

#include <stdio.h>
#include <stdlib.h>

#include "libnet.h"

enum { BATCH = 3 };

static int fail(const char *reason) {
  fprintf(stderr, "error: %s\n", reason);
  return EXIT_FAILURE;
}

int main(void) {
  net_context *context;
  if (net_create(&context) != NET_OK) return fail(net_error(NULL));

  /* The library describes its input. An open dimension is ours to choose. */
  const net_info *info = net_input(0);
  net_tensor images = {NULL, info->rank, {0}};
  size_t count = 1;
  for (int axis = 0; axis < info->rank; axis++) {
    images.shape[axis] = info->shape[axis] < 0 ? BATCH : info->shape[axis];
    count *= (size_t)images.shape[axis];
  }
  float *pixels = images.data = malloc(count * sizeof *pixels);
  if (!pixels) return fail("out of memory");
  for (size_t at = 0; at < count; at++) pixels[at] = (float)(at % 251) / 125 - 1;

  /* An output with no data gets its shape and its memory from the run. */
  net_tensor outputs[NET_OUTPUT_COUNT] = {{0}};
  if (net_run(context, &images, outputs) != NET_OK) return fail(net_error(context));

  int classes = (int)outputs[0].shape[1];
  for (int image = 0; image < outputs[0].shape[0]; image++) {
    const float *scores = (const float *)outputs[0].data + image * classes;
    int best = 0;
    for (int each = 1; each < classes; each++)
      if (scores[each] > scores[best]) best = each;
    printf("image %d: class %d, score %.6f\n", image, best, scores[best]);
  }

  free(pixels);
  net_free(context);
  return EXIT_SUCCESS;
}
