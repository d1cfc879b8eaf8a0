// The math functions of C that both CUDA and Metal have. <math.h> would bring macros along.
#pragma once

#define TM_UNARY(EACH) \
  EACH(acos) EACH(acosh) EACH(asin) EACH(asinh) EACH(atan) EACH(atanh) EACH(ceil) EACH(cos) \
  EACH(cosh) EACH(exp) EACH(exp2) EACH(fabs) EACH(floor) EACH(log) EACH(log10) EACH(log2) \
  EACH(rint) EACH(round) EACH(sin) EACH(sinh) EACH(sqrt) EACH(tan) EACH(tanh) EACH(trunc)
#define TM_BINARY(EACH) EACH(atan2) EACH(copysign) EACH(fmod) EACH(nextafter) EACH(pow)
