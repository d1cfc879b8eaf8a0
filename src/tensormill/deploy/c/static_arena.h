
/* The bytes of the one static arena. There is no heap, so only one context exists at a time.
 * An output that gets its memory from a run lies in the arena, which the next run overwrites even
 * if it fails: to feed an output back, give it memory of your own. */
#define NET_ARENA_SIZE $size
