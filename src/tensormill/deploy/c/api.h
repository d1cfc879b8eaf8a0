/* $title
 *
$signature
 *
 * net_context *context;
 * if (net_create(&context) != NET_OK) puts(net_error(NULL));
 * net_tensor inputs[] = {...}, outputs[NET_OUTPUT_COUNT] = {{0}};
 * if (net_run(context, inputs, outputs) != NET_OK) puts(net_error(context));
 * net_free(context);
 */

#ifndef NET_TENSORMILL_H
#define NET_TENSORMILL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NET_INPUT_COUNT $input_count
#define NET_OUTPUT_COUNT $output_count
#define NET_MAX_RANK $max_rank
$constants
/* What the functions return. */
enum {
  NET_OK,
  NET_BAD_ARGUMENT, /* a null pointer, or a tensor that does not fit its description */
  NET_RUN_FAILED,   /* a check in the model failed, such as that of an index */
  NET_OUT_OF_MEMORY,
  NET_WRONG_CPU /* this CPU lacks instructions that the code uses */
};

/* The working memory of one run at a time. Different contexts may run at once. */
typedef struct net_context net_context;

/* An input or output of the model. */
typedef struct {
  const char *name, *dtype;      /* such as "float32"; a "bool" is a byte that is 0 or 1 */
  int element_size, rank;        /* the rank is -1 if only a run can tell */
  const int64_t *shape;          /* -1 for an open dimension */
  const char *const *dimensions; /* the name or formula of each open one, and else null */
} net_info;

/* Dense data in row-major order, aligned to the size of its elements. */
typedef struct {
  void *data;
  int rank;
  int64_t shape[NET_MAX_RANK];
} net_tensor;

/* These give null for an index that is out of range. */
const net_info *net_input(int index);
const net_info *net_output(int index);

/* Make a context. On failure `*context` is null, and net_error(NULL) says why. */
int net_create(net_context **context);

/* Free a context, and the outputs that it owns. Null is allowed. */
void net_free(net_context *context);

/* How many threads a run may use. The default is one for each core that the process may use.
 * Where there are no threads, any number runs on one. */
int net_set_threads(net_context *context, int threads);

/* Run the model on NET_INPUT_COUNT inputs, which are only read, and fill NET_OUTPUT_COUNT outputs.
 *
 * An output whose `data` is null gets its rank, its shape and memory. The context owns that memory
 * until its next run has succeeded. So it may be an input of that run, and `outputs` may be passed
 * again as it is. Any other output must have the right rank and shape, and overlap no other tensor.
 *
 * After a failure the context is fit for another run. The structures in `outputs` are as they
 * were, but the caller's own memory for an output may have been written. */
int net_run(net_context *context, const net_tensor *inputs, net_tensor *outputs);

/* Why the last call with this context failed, or "". It lasts until the next such call.
 * With a null context: why net_create failed. */
const char *net_error(const net_context *context);

#ifdef __cplusplus
}
#endif

#endif
