// What WGSL lacks, or leaves to the driver. Each paragraph is one definition, and uses only those
// above it. A 64-bit integer is a vec2u, low word first.

// Drivers rewrite floats by the algebra of real numbers. They cannot see through this word, which
// is 0, but is set as the kernel starts.
var<private> tm_zero: u32;

fn tm_opaque(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ tm_zero);
}

// No constant may be infinite or NaN.
fn tm_from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits ^ tm_zero);
}

// Neither (a + b) - a nor (a - b) + b may cancel.
fn tm_subtract(a: f32, b: f32) -> f32 {
  return tm_opaque(tm_opaque(a) - b);
}

fn tm_magnitude(x: f32) -> u32 {
  return bitcast<u32>(x) & 0x7fffffffu;
}

// Drivers may assume that no float is NaN, so only the bits can tell.
fn tm_is_number(x: f32) -> bool {
  return tm_magnitude(x) <= 0x7f800000u;
}

fn tm_are_numbers(a: f32, b: f32) -> bool {
  return max(tm_magnitude(a), tm_magnitude(b)) <= 0x7f800000u;
}

fn tm_fabs(x: f32) -> f32 {
  return bitcast<f32>(tm_magnitude(x));
}

fn tm_copysign(x: f32, sign: f32) -> f32 {
  return bitcast<f32>(tm_magnitude(x) | (bitcast<u32>(sign) & 0x80000000u));
}

// A magnitude is an integer below 2^24 times 2^(exponent - 150). These are the two.
fn tm_unpacked(x: f32) -> vec2u {
  let exponent = max(tm_magnitude(x) >> 23u, 1u);
  return vec2u(tm_magnitude(x) - ((exponent - 1u) << 23u), exponent);
}

// Long division, eight bits at a time. WGSL's own remainder rounds the quotient first.
fn tm_fmod(a: f32, b: f32) -> f32 {
  let x = tm_unpacked(a);
  let y = tm_unpacked(b);
  let divisor = max(y.x, 1u);
  var rest = x.x % divisor;
  var places = max(x.y, y.y) - y.y;
  while places != 0u {
    let step = min(places, 8u);
    rest = (rest << step) % divisor;
    places -= step;
  }
  let lead = min(countLeadingZeros(rest) - 8u, y.y - 1u);
  let bits = select((rest << lead) + ((y.y - 1u - lead) << 23u), 0u, rest == 0u);
  let result = select(tm_copysign(bitcast<f32>(bits), a), a, tm_magnitude(a) < tm_magnitude(b));
  let is_defined = (x.y < 255u) & (y.x != 0u) & tm_is_number(b);
  return select(tm_from_bits(0x7fc00000u), result, is_defined);
}

fn tm_div_u32(a: u32, b: u32) -> u32 {
  return select(a / b, 0u, b == 0u);
}

fn tm_mod_u32(a: u32, b: u32) -> u32 {
  return select(a % b, 0u, b == 0u);
}

// GLSL leaves the division of negative numbers undefined.
fn tm_div_i32(a: i32, b: i32) -> i32 {
  let quotient = i32(tm_div_u32(u32(max(a, -a)), u32(max(b, -b))));
  return select(quotient, -quotient, (a ^ b) < 0);
}

fn tm_mod_i32(a: i32, b: i32) -> i32 {
  let rest = i32(tm_mod_u32(u32(max(a, -a)), u32(max(b, -b))));
  return select(rest, -rest, a < 0);
}

fn tm_shl_u32(a: u32, count: u32) -> u32 {
  return select(0u, a << (count & 31u), count < 32u);
}

fn tm_shl_i32(a: i32, count: u32) -> i32 {
  return i32(tm_shl_u32(u32(a), count));
}

fn tm_shr_u32(a: u32, count: u32) -> u32 {
  return select(0u, a >> (count & 31u), count < 32u);
}

fn tm_shr_i32(a: i32, count: u32) -> i32 {
  return a >> min(count, 31u);
}

fn tm_widen(a: i32) -> vec2u {
  return vec2u(u32(a), u32(a >> 31u));
}

fn tm_add_64(a: vec2u, b: vec2u) -> vec2u {
  let low = a.x + b.x;
  return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn tm_sub_64(a: vec2u, b: vec2u) -> vec2u {
  return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn tm_mul_64(a: vec2u, b: vec2u) -> vec2u {
  let x = vec2u(a.x & 0xffffu, a.x >> 16u);
  let y = vec2u(b.x & 0xffffu, b.x >> 16u);
  let first = x.y * y.x + ((x.x * y.x) >> 16u);
  let second = x.x * y.y + (first & 0xffffu);
  let carried = x.y * y.y + (first >> 16u) + (second >> 16u);
  return vec2u(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

fn tm_equal_64(a: vec2u, b: vec2u) -> bool {
  return (a.x == b.x) & (a.y == b.y);
}

fn tm_less_u64(a: vec2u, b: vec2u) -> bool {
  return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn tm_less_i64(a: vec2u, b: vec2u) -> bool {
  return (i32(a.y) < i32(b.y)) | ((a.y == b.y) & (a.x < b.x));
}

fn tm_min_u64(a: vec2u, b: vec2u) -> vec2u {
  return select(b, a, tm_less_u64(a, b));
}

fn tm_max_u64(a: vec2u, b: vec2u) -> vec2u {
  return select(a, b, tm_less_u64(a, b));
}

fn tm_min_i64(a: vec2u, b: vec2u) -> vec2u {
  return select(b, a, tm_less_i64(a, b));
}

fn tm_max_i64(a: vec2u, b: vec2u) -> vec2u {
  return select(a, b, tm_less_i64(a, b));
}

fn tm_count(count: vec2u) -> u32 {
  return select(64u, min(count.x, 64u), count.y == 0u);
}

// Of the two terms that cross between the words, one has a count that wraps, and so is 0.
fn tm_shl_64(a: vec2u, count: u32) -> vec2u {
  let crossing = tm_shr_u32(a.x, 32u - count) | tm_shl_u32(a.x, count - 32u);
  return vec2u(tm_shl_u32(a.x, count), tm_shl_u32(a.y, count) | crossing);
}

fn tm_shr_u64(a: vec2u, count: u32) -> vec2u {
  let crossing = tm_shl_u32(a.y, 32u - count) | tm_shr_u32(a.y, count - 32u);
  return vec2u(tm_shr_u32(a.x, count) | crossing, tm_shr_u32(a.y, count));
}

fn tm_shr_i64(a: vec2u, count: u32) -> vec2u {
  let sign = vec2u(u32(i32(a.y) >> 31u));
  return tm_shr_u64(a ^ sign, count) ^ sign;
}

fn tm_popcount_64(a: vec2u) -> u32 {
  return countOneBits(a.x) + countOneBits(a.y);
}

fn tm_clz_64(a: vec2u) -> u32 {
  return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

// Negated if `sign`, the high word of some integer, is that of a negative one.
fn tm_signed(a: vec2u, sign: u32) -> vec2u {
  return select(a, tm_sub_64(vec2u(), a), i32(sign) < 0);
}

// The quotient, and then the remainder.
fn tm_divide_64(a: vec2u, b: vec2u) -> vec4u {
  if (a.y | b.y) == 0u {
    return vec4u(tm_div_u32(a.x, b.x), 0u, tm_mod_u32(a.x, b.x), 0u);
  }
  var quotient = vec2u();
  var rest = a;
  var places = tm_clz_64(b) - min(tm_clz_64(a), tm_clz_64(b));
  var divisor = tm_shl_64(b, places);
  while i32(places) >= 0 {
    let goes = !tm_less_u64(rest, divisor);
    rest = select(rest, tm_sub_64(rest, divisor), goes);
    quotient = tm_shl_64(quotient, 1u) | vec2u(u32(goes), 0u);
    divisor = tm_shr_u64(divisor, 1u);
    places -= 1u;
  }
  return select(vec4u(quotient, rest), vec4u(), (b.x | b.y) == 0u);
}

fn tm_div_u64(a: vec2u, b: vec2u) -> vec2u {
  return tm_divide_64(a, b).xy;
}

fn tm_mod_u64(a: vec2u, b: vec2u) -> vec2u {
  return tm_divide_64(a, b).zw;
}

fn tm_div_i64(a: vec2u, b: vec2u) -> vec2u {
  return tm_signed(tm_div_u64(tm_signed(a, a.y), tm_signed(b, b.y)), a.y ^ b.y);
}

fn tm_mod_i64(a: vec2u, b: vec2u) -> vec2u {
  return tm_signed(tm_mod_u64(tm_signed(a, a.y), tm_signed(b, b.y)), a.y);
}

// What is cut off sets the last bit that is kept, so that one rounding is right.
fn tm_u64_to_f32(a: vec2u) -> f32 {
  let places = 32u - countLeadingZeros(a.y);
  let kept = tm_shr_u64(a, places).x | u32(tm_shl_u32(a.x, 32u - places) != 0u);
  return f32(kept) * bitcast<f32>((127u + places) << 23u);
}

fn tm_i64_to_f32(a: vec2u) -> f32 {
  return tm_copysign(tm_u64_to_f32(tm_signed(a, a.y)), bitcast<f32>(a.y & 0x80000000u));
}

// The magnitude, truncated and saturated. That of NaN is 0.
fn tm_whole(x: f32) -> vec2u {
  let parts = tm_unpacked(x);
  let digits = vec2u(parts.x, 0u);
  let whole = select(
      tm_shr_u64(digits, 150u - parts.y), tm_shl_64(digits, parts.y - 150u), parts.y >= 150u);
  return select(vec2u(), select(whole, ~vec2u(), parts.y >= 191u), tm_is_number(x));
}

fn tm_f32_to_u64(x: f32) -> vec2u {
  return select(tm_whole(x), vec2u(), bitcast<i32>(x) < 0);
}

fn tm_f32_to_i64(x: f32) -> vec2u {
  let most = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), bitcast<i32>(x) < 0);
  return tm_signed(tm_min_u64(tm_whole(x), most), bitcast<u32>(x));
}

fn tm_f32_to_u32(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(u32(x), select(0u, 0xffffffffu, bits <= 0x7f800000u), bits >= 0x4f800000u);
}

fn tm_f32_to_i32(x: f32) -> i32 {
  let limit = select(0, (bitcast<i32>(x) >> 31u) ^ 0x7fffffff, tm_is_number(x));
  return select(i32(x), limit, tm_magnitude(x) >= 0x4f000000u);
}
