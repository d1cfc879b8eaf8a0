// What NVRTC gives a kernel without any header.
#pragma once
#include "math_functions.h"
#include "threads.h"

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __syncthreads() emulation::barrier(__LINE__)

#define TM_ONE(name) float name##f(float); double name(double);
#define TM_TWO(name) float name##f(float, float); double name(double, double);
extern "C" {
TM_UNARY(TM_ONE) TM_ONE(erf) TM_ONE(log1p) TM_ONE(nearbyint)
TM_BINARY(TM_TWO) TM_TWO(hypot)
float fmaf(float, float, float), ldexpf(float, int);
double fma(double, double, double), ldexp(double, int);
}

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) { return emulation::shuffle_xor(value, mask); }

// Each inline instruction becomes a call of its namesake.
namespace ptx {
inline float cvt_f32_f16(unsigned short a) { return __builtin_bit_cast(_Float16, a); }
inline unsigned short cvt_rn_f16_f32(float a) {
  return __builtin_bit_cast(unsigned short, (_Float16)a);
}
}  // namespace ptx
