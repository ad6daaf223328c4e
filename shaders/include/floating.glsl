// pow with C's special cases and nearly all of the type's precision. GLSL has none for doubles, and its pow for floats
// loses as many digits as the result's exponent has, and is undefined for a base that is not positive.
// Special values are told by their bits, since a driver may assume that arithmetic never meets them.

// A Wide is the unevaluated sum x + y, with twice the precision of T.
#define Wide T2

// The "head" of a number is the 32 bits that hold its sign and exponent.
#if BYTES == 4
const int HEAD_FRACTION_BITS = 23, BIAS = 127, DIGITS = 24, LOG_TERMS = 6, EXP_TERMS = 8;
const Wide LN2 = Wide(0.693147182464599609375, -1.904654299957768e-9);
const Wide THIRD = Wide(0.3333333432674407958984375, -9.934107462565104e-9);
uint head(T x) { return floatBitsToUint(x); }
uint tail(T x) { return 0; }
T assemble(uint head_bits, uint tail_bits) { return uintBitsToFloat(head_bits); }
T upper_half(T x) { return assemble(head(x) & 0xfffff000u, 0); }
#else
const int HEAD_FRACTION_BITS = 20, BIAS = 1023, DIGITS = 53, LOG_TERMS = 12, EXP_TERMS = 14;
const Wide LN2 = Wide(0.6931471805599453094lf, 2.3190468138462996e-17lf);
const Wide THIRD = Wide(0.3333333333333333333lf, 1.8503717077085942e-17lf);
uint head(T x) { return unpackDouble2x32(x).y; }
uint tail(T x) { return unpackDouble2x32(x).x; }
T assemble(uint head_bits, uint tail_bits) { return packDouble2x32(uvec2(tail_bits, head_bits)); }
T upper_half(T x) { return assemble(head(x), tail(x) & 0xf8000000u); }
#endif

const uint SIGN_BIT = 0x80000000u;
const uint HEAD_ONE = uint(BIAS) << HEAD_FRACTION_BITS;
const uint HEAD_INFINITY = uint(2 * BIAS + 1) << HEAD_FRACTION_BITS;
const uint HEAD_FRACTION = (1u << HEAD_FRACTION_BITS) - 1;

// Orders magnitudes against zero, one and infinity, whose tails are 0 and whose heads are even.
uint magnitude_key(T x) { return (head(x) & ~SIGN_BIT) | min(tail(x), 1); }

bool is_nan(T x) { return magnitude_key(x) > HEAD_INFINITY; }

T two_to(int exponent) { return assemble(uint(exponent + BIAS) << HEAD_FRACTION_BITS, 0); }

// A driver may multiply by the reciprocal, which for the largest divisors is a denormal that it flushes to zero.
T divide(T x, T y) {
  const T scale = magnitude_key(y) >= head(two_to(BIAS - 1)) ? T(0.25) : T(1);
  precise T scaled_x = x * scale;
  precise T scaled_y = y * scale;
  return scaled_x / scaled_y;
}

// Knuth's two-sum.
Wide exact_sum(T x, T y) {
  precise T sum = x + y;
  precise T from_y = sum - x;
  precise T error = (x - (sum - from_y)) + (y - from_y);
  return Wide(sum, error);
}

// Dekker's product, since Vulkan does not promise that fma() is fused.
Wide exact_product(T x, T y) {
  const T x1 = upper_half(x), y1 = upper_half(y);
  precise T x2 = x - x1;
  precise T y2 = y - y1;
  precise T product = x * y;
  precise T error = ((x1 * y1 - product) + x1 * y2 + x2 * y1) + x2 * y2;
  return Wide(product, error);
}

Wide wide_sum(Wide x, Wide y) { return exact_sum(x.x, y.x) + Wide(0, x.y + y.y); }
Wide wide_product(Wide x, Wide y) { return exact_product(x.x, y.x) + Wide(0, x.x * y.y + x.y * y.x); }

// For a finite x above 0. With x = m 2^e and s = (m - 1) / (m + 1), it is e ln 2 + 2 (s + s^3 / 3 + s^5 / 5 + ...).
Wide wide_log(T x) {
  int exponent = -BIAS;
  if (head(x) <= HEAD_FRACTION) {
    // A denormal is its fraction, as a whole number, times the least denormal.
    x = BYTES == 4 ? T(head(x)) : T(head(x)) * two_to(32) + T(tail(x));
    exponent -= BIAS + DIGITS - 2;
  }
  exponent += int(head(x) >> HEAD_FRACTION_BITS);
  T m = assemble((head(x) & HEAD_FRACTION) | HEAD_ONE, tail(x));
  if (m > T(1.41421356)) {
    m *= T(0.5);
    ++exponent;
  }
  precise T above = m - T(1);
  const Wide below = exact_sum(m, T(1));
  const T inverse = T(1) / below.x;
  precise T estimate = above * inverse;
  const Wide back = wide_product(Wide(estimate, 0), below);
  precise T remainder = (above - back.x) - back.y;
  const Wide s = exact_sum(estimate, remainder * inverse);
  const Wide square = wide_product(s, s);
  T series = T(0);
  [[unroll]] for (int term = LOG_TERMS; term >= 2; --term) series = (series + T(1) / T(2 * term + 1)) * square.x;
  const Wide odd_terms = wide_sum(s, wide_product(wide_product(s, square), wide_sum(THIRD, Wide(series, 0))));
  return wide_sum(wide_product(Wide(exponent, 0), LN2), T(2) * odd_terms);
}

// For |t| up to a little past the logarithm of the least denormal.
T wide_exp(Wide t) {
  const T doublings = floor(t.x * T(1.44269504) + T(0.5));
  const Wide rough = wide_sum(t, wide_product(Wide(-doublings, 0), LN2));
  const Wide r = exact_sum(rough.x, rough.y);
  T series = T(1);
  [[unroll]] for (int term = EXP_TERMS; term >= 3; --term) series = T(1) + series * (r.x * (T(1) / T(term)));
  precise T near_one = T(1) + (r.x + (r.y + T(0.5) * r.x * r.x * series));
  // In two factors, so that each is a normal number even where the result is not.
  const int exponent = int(doublings);
  precise T scaled = near_one * two_to(exponent / 2) * two_to(exponent - exponent / 2);
  return scaled;
}

T power(T x, T y) {
  const uint x_size = magnitude_key(x), y_size = magnitude_key(y);
  const bool x_negative = head(x) >= SIGN_BIT, y_negative = head(y) >= SIGN_BIT;
  if (y_size == 0 || (x_size == HEAD_ONE && !x_negative)) return T(1);
  if (is_nan(x)) return x;
  if (is_nan(y)) return y;
  const bool y_huge = y_size >= head(two_to(DIGITS));
  const bool y_whole = y_huge || (y_size >= HEAD_ONE && floor(y) == y);
  const bool y_odd = y_whole && !y_huge && floor(y * T(0.5)) != y * T(0.5);
  const bool x_extreme = x_size == 0 || x_size == HEAD_INFINITY;
  if (x_negative && !x_extreme && !y_whole) return assemble(HEAD_INFINITY | HEAD_FRACTION, 0);

  T size = assemble((x_size > HEAD_ONE) != y_negative ? HEAD_INFINITY : 0, 0);
  if (x_size == HEAD_ONE) {
    size = T(1);
  } else if (!x_extreme && y_size < head(two_to(DIGITS + 16))) {
    const Wide t = wide_product(Wide(y, 0), wide_log(assemble(head(x) & ~SIGN_BIT, tail(x))));
    if (abs(t.x) < T(BIAS + DIGITS + 2) * LN2.x) size = wide_exp(t);
  }
  return assemble(head(size) | (x_negative && y_odd ? SIGN_BIT : 0), tail(size));
}
