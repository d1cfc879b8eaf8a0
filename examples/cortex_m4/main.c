/* Run the keyword spotter on each sample, and compare its results with ONNX Runtime's. */

#include "board.h"
#include "keywords.h"
#include "samples.h"

enum {
  SAMPLES = sizeof samples / sizeof *samples,
  FEATURES = sizeof *samples / sizeof(float),
  WORDS = sizeof *expected / sizeof(float)
};

/* The results are multiples of this. A last bit of difference in a layer can move one by a step. */
static const float STEP = 1.0f / 255;

static float features[FEATURES]; /* in RAM, as they would be after a microphone */

static int failed(const char *message) {
  print(message);
  print("\n");
  return 1;
}

int main(void) {
  keywords_context *context;
  if (keywords_create(&context) != KEYWORDS_OK) return failed(keywords_error(0));
  static const keywords_tensor input = {features, 4, {1, 1, 49, 10}};
  static keywords_tensor output; /* with no data, so it gets memory in the arena */
  for (int sample = 0; sample < SAMPLES; sample++) {
    for (int at = 0; at < FEATURES; at++) features[at] = samples[sample][at];
    if (keywords_run(context, &input, &output) != KEYWORDS_OK) return failed(keywords_error(context));
    const float *words = output.data;
    print("in 255ths:");
    for (int word = 0; word < WORDS; word++) {
      const float error = words[word] - expected[sample][word];
      if (!(error * error < 2 * STEP * STEP)) return failed(" this differs from ONNX Runtime's");
      print(" ");
      print_number((uint32_t)(words[word] / STEP + 0.5f));
    }
    print("\n");
  }
  keywords_free(context);
  print("the results agree with ONNX Runtime's\n");
  return 0;
}
