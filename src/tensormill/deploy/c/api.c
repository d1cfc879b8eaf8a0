/* The functions of the header, over the entry point of a compiled model. */

#include <stddef.h>
#include <stdint.h>

$header

/* What the generated code shares with its caller. An address is a word on every target. */
$abi

/* An input or an output. */
typedef struct {
  net_info info;
  const char *label; /* for messages */
  uint32_t dtype;    /* DLPack's */
  char is_written;   /* an input that the model overwrites */
  char is_boxed;     /* an output whose size is found during the run */
} Port;

enum { PORTS = NET_INPUT_COUNT + NET_OUTPUT_COUNT, MESSAGE_SIZE = $message_size };

$ports

struct net_context {
  Context state;
  Run run;
  DLTensor tensors[PORTS];
  int64_t shapes[PORTS][NET_MAX_RANK];
  Argument arguments[1 + PORTS];
  void *made[PORTS]; /* the memory that this run has allocated for a port */
  void *kept[PORTS]; /* that of the last run's outputs */
  size_t length;
  char message[MESSAGE_SIZE];
};

/* The model: `entry` and `weights`. */
$model

/* The platform: `new_state`, `delete_state`, `allocate`, `release`, `usable_cores`, `cpu_fault`. */
$platform

static uint64_t word_of(const void *pointer) { return (uint64_t)(uintptr_t)pointer; }
static void *pointer_of(uint64_t word) { return (void *)(uintptr_t)word; }

static void clear(void *memory, size_t size) { __builtin_memset(memory, 0, size); }

static void copy(void *to, const void *from, size_t size) {
  if (size) __builtin_memcpy(to, from, size); /* an empty tensor's data may be null */
}

$shared
/* The tensors of a run. */

/* Or -1, if no memory could hold it. */
static int64_t size_of(const net_context *context, int port) {
  int64_t size = ports[port].info.element_size, is_filled = 1;
  for (int axis = 0; axis < context->tensors[port].ndim; axis++) {
    int64_t extent = context->shapes[port][axis];
    if (extent > PTRDIFF_MAX / size) return -1;
    if (extent) size *= extent;
    else is_filled = 0;
  }
  return is_filled * size;
}

static int is_wanted(const net_context *context, const net_tensor *output) {
  for (int port = NET_INPUT_COUNT; port < PORTS; port++)
    if (output->data == context->kept[port]) return 1;
  return !output->data;
}

/* Take a caller's tensor. The generated code checks the sizes. */
static int take(net_context *context, int port, const net_tensor *given) {
  const net_info *info = &ports[port].info;
  DLTensor *tensor = &context->tensors[port];
  if (info->rank >= 0 && given->rank != info->rank)
    return refuse(context, "{} must have rank {0}, not {1}", port, info->rank, given->rank, 0);
  if (given->rank < 0 || given->rank > NET_MAX_RANK)
    return refuse(context, "{} cannot have rank {0}", port, given->rank, 0, 0);
  tensor->ndim = given->rank;
  for (int axis = 0; axis < given->rank; axis++) {
    int64_t extent = context->shapes[port][axis] = given->shape[axis];
    if (extent < 0)
      return refuse(context, "dimension {0} of {} cannot have size {1}", port, axis, extent, 0);
  }
  int64_t size = size_of(context, port);
  if (size < 0) return refuse(context, "{} is too large for any memory", port, 0, 0, 0);
  if (size && !given->data) return refuse(context, "the data of {} is null", port, 0, 0, 0);
  if ((uintptr_t)given->data % (unsigned)info->element_size)
    return refuse(context, "{} must be aligned to the size of its elements", port, 0, 0, 0);
  tensor->data = word_of(given->data ? given->data : (void *)context);
  for (int other = 0; port >= NET_INPUT_COUNT && size && other < port; other++) {
    uint64_t start = context->tensors[other].data, length = (uint64_t)size_of(context, other);
    if (start && length && start < tensor->data + (uint64_t)size && tensor->data < start + length) {
      refuse(context, "{} overlaps ", port, 0, 0, 0);
      return refuse(context, "{}", other, 0, 0, 0);
    }
  }
  return NET_OK;
}

/* Copy `data` to a port, which gets memory if it has none. */
static int fill(net_context *context, int port, uint64_t data) {
  DLTensor *tensor = &context->tensors[port];
  int64_t size = size_of(context, port);
  if (!tensor->data) tensor->data = word_of(context->made[port] = allocate((size_t)size));
  if (!tensor->data) {
    refuse(context, "out of memory: cannot allocate {0} bytes", port, size, 0, 0);
    return NET_OUT_OF_MEMORY;
  }
  copy(pointer_of(tensor->data), pointer_of(data), (size_t)size);
  return NET_OK;
}

static int prepare(net_context *context, const net_tensor *inputs, const net_tensor *outputs) {
  int status = NET_OK;
  clear(context->tensors, sizeof context->tensors);
  for (int port = 0; port < PORTS && !status; port++) {
    DLTensor *tensor = &context->tensors[port];
    const net_tensor *given =
        port < NET_INPUT_COUNT ? inputs + port : outputs + (port - NET_INPUT_COUNT);
    tensor->device_type = DEVICE_CPU;
    tensor->dtype = ports[port].dtype;
    tensor->shape = word_of(context->shapes[port]);
    if (port < NET_INPUT_COUNT || !is_wanted(context, given)) status = take(context, port, given);
    else if (!ports[port].is_boxed) tensor->ndim = ports[port].info.rank;
  }
  for (int port = 0; port < PORTS && !status; port++) {
    if (!ports[port].is_written) continue;
    context->tensors[port].data = 0;
    status = fill(context, port, word_of(inputs[port].data));
  }
  return status;
}

/* Whether the caller's shapes agree with the fixed dimensions, and with those of the same name. */
static int shapes_fit(const net_context *context) {
  for (int port = 0; port < PORTS; port++) {
    const net_info *info = &ports[port].info;
    if (port >= NET_INPUT_COUNT && (context->made[port] || !context->tensors[port].data)) continue;
    for (int axis = 0; axis < info->rank; axis++) {
      int64_t extent = context->shapes[port][axis];
      const char *name = info->dimensions[axis];
      if (!name && extent != info->shape[axis]) return 0;
      for (int input = 0; name && name != unnamed && input < NET_INPUT_COUNT; input++)
        for (int other = 0; other < ports[input].info.rank; other++)
          if (ports[input].info.dimensions[other] == name && context->shapes[input][other] != extent)
            return 0;
    }
  }
  return 1;
}

static int report(net_context *context) {
  Context *state = &context->state;
  const char *format = (const char *)pointer_of(state->message);
  put_format(context, format, state->shown, "");
  if (state->place && *(const char *)pointer_of(state->place)) {
    put_text(context, "\n  at ");
    put_text(context, (const char *)pointer_of(state->place));
  }
  state->failed = 0;
  state->message = state->place = 0;
  if (starts_with(format, "out of memory")) return NET_OUT_OF_MEMORY;
  return shapes_fit(context) ? NET_RUN_FAILED : NET_BAD_ARGUMENT;
}

static int call(net_context *context) {
  Argument *arguments = context->arguments, result = {0, 0};
  int count = 1;
  arguments[0].kind = KIND_INTEGER;
  arguments[0].payload = word_of(&context->run);
  for (int port = 0; port < PORTS; port++) {
    if (ports[port].is_boxed) continue;
    arguments[count].kind = KIND_TENSOR;
    arguments[count++].payload = word_of(&context->tensors[port]);
  }
  char is_open[PORTS];
  for (int port = 0; port < PORTS; port++) is_open[port] = !context->tensors[port].data;
  int failed = entry(&context->state, arguments, count, &result);
  for (int port = 0; port < PORTS; port++)
    if (is_open[port]) context->made[port] = pointer_of(context->tensors[port].data);
  return failed ? report(context) : NET_OK;
}

static int unbox(net_context *context, int port, Box *box) {
  DLTensor *tensor = &context->tensors[port];
  const int64_t *extents = (const int64_t *)(box + 1);
  if (box->count > NET_MAX_RANK) {
    refuse(context, "{} has rank {0}, and the most is {1}", port, box->count, NET_MAX_RANK, 0);
    return NET_RUN_FAILED;
  }
  if (tensor->data && tensor->ndim != box->count)
    return refuse(context, "{} must have rank {0}, not {1}", port, box->count, tensor->ndim, 0);
  tensor->ndim = (int32_t)box->count;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    int64_t given = context->shapes[port][axis];
    if (tensor->data && given != extents[axis])
      return refuse(context, "dimension {0} of {} must have size {1}, not {2}", port, axis,
                    extents[axis], given);
    context->shapes[port][axis] = extents[axis];
  }
  if (tensor->data || box->source != SOURCE_OWN) return fill(context, port, box->tensor.data);
  context->made[port] = pointer_of(tensor->data = box->tensor.data);
  box->source = SOURCE_NONE;
  return NET_OK;
}

static int unbox_all(net_context *context) {
  int status = NET_OK, item = 0;
  const Box *tuple = (const Box *)pointer_of((uint64_t)context->run.result);
  for (int port = NET_INPUT_COUNT; port < PORTS && !status; port++)
    if (ports[port].is_boxed)
      status = unbox(context, port, (Box *)pointer_of(((const uint64_t *)(tuple + 1))[item++]));
  return status;
}

static void free_boxes(Box *ring) {
  Box *box = (Box *)pointer_of((uint64_t)ring->next);
  while (box != ring) {
    Box *next = (Box *)pointer_of((uint64_t)box->next);
    if (box->source == SOURCE_OWN) release(pointer_of(box->tensor.data));
    release(box);
    box = next;
  }
}

static void hand_over(net_context *context, int port, net_tensor *output) {
  release(context->kept[port]);
  context->kept[port] = context->made[port];
  context->made[port] = NULL;
  output->data = pointer_of(context->tensors[port].data);
  output->rank = context->tensors[port].ndim;
  for (int axis = 0; axis < output->rank; axis++) output->shape[axis] = context->shapes[port][axis];
}

/* The API. */

int net_create(net_context **context) {
  if (!context) return NET_BAD_ARGUMENT;
  *context = NULL;
  if (cpu_fault()) return NET_WRONG_CPU;
  if (!(*context = new_state())) return NET_OUT_OF_MEMORY;
  clear(*context, sizeof **context);
  (*context)->state.threads = usable_cores();
  (*context)->state.constants = word_of(weights);
  return NET_OK;
}

void net_free(net_context *context) {
  if (!context) return;
  for (int port = 0; port < PORTS; port++) release(context->kept[port]);
  release(pointer_of(context->state.arena));
  release(pointer_of(context->state.scratch));
  delete_state(context);
}

int net_set_threads(net_context *context, int threads) {
  if (check_threads(context, threads)) return NET_BAD_ARGUMENT;
  context->state.threads = threads;
  return NET_OK;
}

int net_run(net_context *context, const net_tensor *inputs, net_tensor *outputs) {
  if (check_run(context, inputs, outputs)) return NET_BAD_ARGUMENT;
  Box *ring = &context->run.ring;
  clear(&context->run, sizeof context->run);
  ring->previous = ring->next = (int64_t)word_of(ring);
  int status = prepare(context, inputs, outputs);
  if (!status) status = call(context);
  if (!status) status = unbox_all(context);
  free_boxes(ring);
  for (int port = 0; port < PORTS; port++) {
    if (!status && port >= NET_INPUT_COUNT)
      hand_over(context, port, outputs + (port - NET_INPUT_COUNT));
    release(context->made[port]);
    context->made[port] = NULL;
  }
  return status;
}

const char *net_error(const net_context *context) {
  if (context) return context->message;
  const char *fault = cpu_fault();
  return fault ? fault : "there is no context: a pointer was null, or no memory was left for one";
}
