/* What does not depend on where the tensors lie. */

static int refuse(net_context *context, const char *format, int port, int64_t a, int64_t b,
                  int64_t c) {
  const int64_t shown[] = {a, b, c};
  put_format(context, format, shown, ports[port].label);
  return NET_BAD_ARGUMENT;
}

static int check_threads(net_context *context, int threads) {
  if (!context) return NET_BAD_ARGUMENT;
  context->message[context->length = 0] = 0;
  if (threads >= 1 && threads <= $most_threads) return NET_OK;
  return refuse(context, "threads must be a whole number from 1 to {0}, not {1}", 0, $most_threads,
                threads, 0);
}

static int check_run(net_context *context, const net_tensor *inputs, const net_tensor *outputs) {
  if (!context) return NET_BAD_ARGUMENT;
  context->message[context->length = 0] = 0;
  if (!inputs && NET_INPUT_COUNT > 0) return refuse(context, "`inputs` is null", 0, 0, 0, 0);
  return outputs ? NET_OK : refuse(context, "`outputs` is null", 0, 0, 0, 0);
}

const net_info *net_input(int index) {
  return index >= 0 && index < NET_INPUT_COUNT ? &ports[index].info : NULL;
}

const net_info *net_output(int index) {
  return index >= 0 && index < NET_OUTPUT_COUNT ? &ports[NET_INPUT_COUNT + index].info : NULL;
}
