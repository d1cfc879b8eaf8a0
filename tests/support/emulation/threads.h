// The threads of a block, played one after another: each runs until it must wait for others.
#pragma once

struct uint3 { unsigned x, y, z; };
extern "C" uint3 blockIdx, threadIdx;

namespace emulation {

constexpr int WARP = 32;

[[noreturn]] void fail(const char* what, int line = 0);
int lane();
void barrier(int line);
// Every lane of the warp shows something, and sees what each has shown until it calls `leave`.
const void* const* meet(const void* mine);
void leave();
// Shared memory starts as NaN in every block, so that a missing write is seen.
void poison(void* array, unsigned long bytes);

template <typename T>
T shuffle_xor(T value, int mask) {
  const void* other = meet(&value)[(lane() ^ mask) % WARP];
  if (!other) fail("a shuffle reads a thread that does not exist or has ended");
  T result = *static_cast<const T*>(other);
  leave();
  return result;
}

template <typename T> struct Held { using type = T; };
template <typename T> struct Held<T&> { using type = T; };

template <int... at, typename... Parameters>
void call_with(void (*kernel)(Parameters...), void** arguments) {
  kernel(*static_cast<typename Held<Parameters>::type*>(arguments[at])...);
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call_with<__integer_pack(sizeof...(Parameters))...>(kernel, arguments);
}

}  // namespace emulation
