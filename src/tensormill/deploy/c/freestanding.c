/* What LLVM's code for Hexagon and Cortex-M calls unasked, for a program that has no C library.
 * Build it with -ffreestanding, or the compiler would turn these loops into calls of themselves. */

#include <stddef.h>
#include <stdint.h>

typedef uint32_t __attribute__((may_alias)) word;

static int is_aligned(uintptr_t address) { return address % sizeof(word) == 0; }

void *memcpy(void *to, const void *from, size_t size) {
    unsigned char *out = to;
    const unsigned char *in = from;
    size_t at = 0;
    if (is_aligned((uintptr_t)to | (uintptr_t)from))
        for (; size - at >= sizeof(word); at += sizeof(word))
            *(word *)(out + at) = *(const word *)(in + at);
    for (; at < size; at++) out[at] = in[at];
    return to;
}

void *memmove(void *to, const void *from, size_t size) {
    if ((uintptr_t)to - (uintptr_t)from >= size) return memcpy(to, from, size); /* it goes upward */
    while (size--) ((unsigned char *)to)[size] = ((const unsigned char *)from)[size];
    return to;
}

void *memset(void *to, int value, size_t size) {
    unsigned char *out = to, byte = (unsigned char)value;
    size_t at = 0;
    if (is_aligned((uintptr_t)to))
        for (; size - at >= sizeof(word); at += sizeof(word)) *(word *)(out + at) = byte * 0x01010101u;
    for (; at < size; at++) out[at] = byte;
    return to;
}

/* Integer division, in one step for each bit of the quotient. No divisor is 0. */

typedef struct { uint64_t quotient, remainder; } division;

static division divide(uint64_t a, uint64_t b) {
    uint64_t quotient = 0;
    if (a >= b)
        for (int place = __builtin_clzll(b) - __builtin_clzll(a); place >= 0; place--) {
            uint64_t fits = a >= b << place;
            a -= fits ? b << place : 0;
            quotient = quotient << 1 | fits;
        }
    return (division){quotient, a};
}

static uint64_t negated_if(int condition, uint64_t x) { return condition ? -x : x; }

static division divide_signed(int64_t a, int64_t b) {
    division d = divide(negated_if(a < 0, a), negated_if(b < 0, b));
    return (division){negated_if((a < 0) != (b < 0), d.quotient), negated_if(a < 0, d.remainder)};
}

#if defined(__arm__)

/* These take floats in core registers, and return a vector of 16 bytes in r0 to r3. */
#define AEABI __attribute__((pcs("aapcs")))
typedef uint64_t __attribute__((vector_size(16))) registers;

static AEABI registers returned(division d) { return (registers){d.quotient, d.remainder}; }
AEABI registers __aeabi_uldivmod(uint64_t a, uint64_t b) { return returned(divide(a, b)); }
AEABI registers __aeabi_ldivmod(int64_t a, int64_t b) { return returned(divide_signed(a, b)); }

AEABI float __aeabi_ul2f(uint64_t x) {
    int cut = x >> 32 ? 32 - __builtin_clzll(x) : 0;
    uint32_t is_inexact = x >> cut << cut != x; /* so that nothing becomes a tie that was not one */
    return (float)((uint32_t)(x >> cut) | is_inexact) * (cut == 32 ? 0x1p32f : (float)(1u << cut));
}

AEABI uint64_t __aeabi_f2ulz(float x) {
    uint32_t high = (uint32_t)(x * 0x1p-32f);
    return (uint64_t)high << 32 | (uint32_t)(x - (float)high * 0x1p32f);
}

AEABI float __aeabi_l2f(int64_t x) { return x < 0 ? -__aeabi_ul2f(-(uint64_t)x) : __aeabi_ul2f(x); }
AEABI int64_t __aeabi_f2lz(float x) { return negated_if(x < 0, __aeabi_f2ulz(x < 0 ? -x : x)); }

#define MEMORY_FUNCTIONS(alignment)                                                               \
    void __aeabi_memcpy##alignment(void *to, const void *from, size_t n) { memcpy(to, from, n); }   \
    void __aeabi_memmove##alignment(void *to, const void *from, size_t n) { memmove(to, from, n); } \
    void __aeabi_memset##alignment(void *to, size_t n, int value) { memset(to, value, n); }         \
    void __aeabi_memclr##alignment(void *to, size_t n) { memset(to, 0, n); }
MEMORY_FUNCTIONS()
MEMORY_FUNCTIONS(4)
MEMORY_FUNCTIONS(8)

#elif defined(__hexagon__)

uint32_t __hexagon_udivsi3(uint32_t a, uint32_t b) { return divide(a, b).quotient; }
uint32_t __hexagon_umodsi3(uint32_t a, uint32_t b) { return divide(a, b).remainder; }
uint64_t __hexagon_udivdi3(uint64_t a, uint64_t b) { return divide(a, b).quotient; }
uint64_t __hexagon_umoddi3(uint64_t a, uint64_t b) { return divide(a, b).remainder; }
int32_t __hexagon_divsi3(int32_t a, int32_t b) { return divide_signed(a, b).quotient; }
int32_t __hexagon_modsi3(int32_t a, int32_t b) { return divide_signed(a, b).remainder; }
int64_t __hexagon_divdi3(int64_t a, int64_t b) { return divide_signed(a, b).quotient; }
int64_t __hexagon_moddi3(int64_t a, int64_t b) { return divide_signed(a, b).remainder; }

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}

/* From v66 on, the hardware adds, compares and converts doubles. The rest is here, rounded exactly. */

typedef union { double real; uint64_t bits; } number;
typedef struct { uint64_t digits; int exponent; } scaled; /* digits * 2^exponent */

static const uint64_t SIGN = 1ull << 63, LEADING = 1ull << 52;

static uint64_t bits_of(double x) { return (number){.real = x}.bits; }
static int is_ordinary(double x) { return x != 0 && __builtin_isfinite(x); }

/* Where an operand is 0, infinite or NaN, the other counts only by its sign. */
static float kind_of(double x) { return is_ordinary(x) ? (x < 0 ? -1.0f : 1.0f) : (float)x; }

/* The magnitude of an ordinary number, in exactly 53 digits. */
static scaled unpack(double x) {
    int biased = bits_of(x) >> 52 & 0x7ff;
    uint64_t digits = bits_of(x) % LEADING + (biased ? LEADING : 0);
    int shift = __builtin_clzll(digits) - 11;
    return (scaled){digits << shift, (biased ? biased : 1) - 1075 - shift};
}

/* `x` has from 55 to 63 digits, and `is_inexact` says whether more were cut off. */
static double pack(uint64_t sign, scaled x, int is_inexact) {
    int cut = 11 - __builtin_clzll(x.digits);
    if (x.exponent + cut < -1074) cut = -1074 - x.exponent;
    if (cut > 63) return (number){.bits = sign}.real;
    uint64_t kept = x.digits >> cut, lost = (x.digits | is_inexact) << (64 - cut);
    kept += lost > SIGN || (lost == SIGN && kept % 2);
    uint64_t biased = x.exponent + cut + 1074; /* the leading digit adds one, and so may a carry */
    return (number){.bits = sign | (biased > 2045 ? 2047 * LEADING : biased * LEADING + kept)}.real;
}

double __hexagon_muldf3(double a, double b) {
    if (!is_ordinary(a) || !is_ordinary(b)) return kind_of(a) * kind_of(b);
    scaled x = unpack(a), y = unpack(b);
    uint64_t x_low = (uint32_t)x.digits, x_high = x.digits >> 32;
    uint64_t y_low = (uint32_t)y.digits, y_high = y.digits >> 32;
    uint64_t low = x_low * y_low, middle = x_low * y_high + x_high * y_low + (low >> 32);
    scaled product = {(x_high * y_high << 16) + (middle >> 16), x.exponent + y.exponent + 48};
    return pack((bits_of(a) ^ bits_of(b)) & SIGN, product, (uint16_t)middle || (uint32_t)low);
}

double __hexagon_divdf3(double a, double b) {
    if (!is_ordinary(a) || !is_ordinary(b)) return kind_of(a) / kind_of(b);
    scaled x = unpack(a), y = unpack(b), quotient = {0, x.exponent - y.exponent - 56};
    for (int place = 0; place <= 56; place++) {
        uint64_t fits = x.digits >= y.digits;
        x.digits = (x.digits - (fits ? y.digits : 0)) << 1;
        quotient.digits = quotient.digits << 1 | fits;
    }
    return pack((bits_of(a) ^ bits_of(b)) & SIGN, quotient, x.digits != 0);
}

double sqrt(double a) {
    if (a < 0) return __builtin_nan("");
    if (!is_ordinary(a)) return a;
    scaled x = unpack(a), root = {0, (x.exponent >> 1) - 29};
    uint64_t waiting = x.digits << (10 + (x.exponent & 1)), remainder = 0;
    for (int place = 0; place < 56; place++, waiting <<= 2) {
        remainder = remainder << 2 | waiting >> 62;
        uint64_t trial = root.digits << 2 | 1, fits = remainder >= trial;
        remainder -= fits ? trial : 0;
        root.digits = root.digits << 1 | fits;
    }
    return pack(0, root, remainder != 0);
}

float __hexagon_sqrtf(float x) { return (float)sqrt(x); }

#endif
