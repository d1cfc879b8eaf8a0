/* Memory comes from the heap, as that of the generated code does. */
void *tensormill_allocate(int64_t size);
void free(void *memory);

static void *allocate(size_t size) { return tensormill_allocate((int64_t)size); }
static void release(void *memory) { free(memory); }
static net_context *new_state(void) { return (net_context *)allocate(sizeof(net_context)); }
static void delete_state(net_context *context) { release(context); }
