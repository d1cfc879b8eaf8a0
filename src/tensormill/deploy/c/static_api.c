/* The functions of the header, over a model whose shapes are fixed and that has one static arena. */

#include <stddef.h>
#include <stdint.h>

$header

/* An input or an output. */
typedef struct {
  net_info info;
  const char *label; /* for messages */
  size_t size;       /* in bytes */
  size_t offset;     /* in the arena, of an output that the caller has no memory for */
} Port;

enum { PORTS = NET_INPUT_COUNT + NET_OUTPUT_COUNT, MESSAGE_SIZE = 160 };

$ports

/* The kernels, and the `tm_context` in which they record a failure. */
$model

struct net_context {
  tm_context state;
  int is_taken;
  size_t length;
  char message[MESSAGE_SIZE];
};

static net_context single;

static union {
  unsigned char bytes[NET_ARENA_SIZE + 1]; /* an empty output still has an address */
  int64_t aligned;
} arena;

$shared
static int overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
  uintptr_t a_start = (uintptr_t)a, b_start = (uintptr_t)b;
  return a_size && b_size && (a_start - b_start < b_size || b_start - a_start < a_size);
}

/* Check a caller's tensor, and note where the data of its port lie. */
static int take(net_context *context, int port, const net_tensor *given, void **data) {
  const net_info *info = &ports[port].info;
  const size_t size = ports[port].size;
  data[port] = arena.bytes + ports[port].offset;
  if (port >= NET_INPUT_COUNT && (!given->data || given->data == data[port])) return NET_OK;
  if (given->rank != info->rank)
    return refuse(context, "{} must have rank {0}, not {1}", port, info->rank, given->rank, 0);
  for (int axis = 0; axis < info->rank; axis++)
    if (given->shape[axis] != info->shape[axis])
      return refuse(context, "dimension {0} of {} must have size {1}, not {2}", port, axis,
                    info->shape[axis], given->shape[axis]);
  if (size && !given->data) return refuse(context, "the data of {} is null", port, 0, 0, 0);
  if ((uintptr_t)given->data & (uintptr_t)(info->element_size - 1))
    return refuse(context, "{} must be aligned to the size of its elements", port, 0, 0, 0);
  if (overlap(given->data, size, &arena, sizeof arena))
    return refuse(context, "{} lies in the arena, which a run overwrites: copy it", port, 0, 0, 0);
  for (int other = 0; port >= NET_INPUT_COUNT && other < port; other++)
    if (overlap(given->data, size, data[other], ports[other].size)) {
      refuse(context, "{} overlaps ", port, 0, 0, 0);
      return refuse(context, "{}", other, 0, 0, 0);
    }
  if (given->data) data[port] = given->data;
  return NET_OK;
}

static int report(net_context *context) {
  tm_context *state = &context->state;
  put_format(context, (const char *)(uintptr_t)state->message, state->shown, "");
  if (state->place) {
    put_text(context, "\n  at ");
    put_text(context, (const char *)(uintptr_t)state->place);
  }
  state->failed = 0;
  state->place = 0;
  return NET_RUN_FAILED;
}

int net_create(net_context **context) {
  if (!context) return NET_BAD_ARGUMENT;
  *context = single.is_taken ? NULL : &single;
  if (!*context) return NET_OUT_OF_MEMORY;
  single.is_taken = 1;
  single.message[0] = 0;
  return NET_OK;
}

void net_free(net_context *context) {
  if (context) context->is_taken = 0;
}

int net_set_threads(net_context *context, int threads) { return check_threads(context, threads); }

int net_run(net_context *context, const net_tensor *inputs, net_tensor *outputs) {
  void *data[PORTS];
  if (check_run(context, inputs, outputs)) return NET_BAD_ARGUMENT;
  for (int port = 0; port < PORTS; port++) {
    const int at = port - NET_INPUT_COUNT;
    if (take(context, port, at < 0 ? inputs + port : outputs + at, data)) return NET_BAD_ARGUMENT;
  }
  if ($call) return report(context);
  for (int at = 0; at < NET_OUTPUT_COUNT; at++) {
    const net_info *info = net_output(at);
    outputs[at].data = data[NET_INPUT_COUNT + at];
    outputs[at].rank = info->rank;
    for (int axis = 0; axis < info->rank; axis++) outputs[at].shape[axis] = info->shape[axis];
  }
  return NET_OK;
}

const char *net_error(const net_context *context) {
  if (context) return context->message;
  return "there is no context: a pointer was null, or the only one is in use";
}
