// pow with C's special cases and nearly all of the type's precision. GLSL has none for doubles, and its pow for floats
// loses as many digits as the result's exponent has, and is undefined for a base that is not positive.
// Special values are told by their bits, since a driver may assume that arithmetic never meets them.

// A Wide is the unevaluated sum x + y, with twice the precision of T.
#define Wide T2

// The "head" of a number is the 32 bits that hold its sign and exponent. LN2.x ends in enough zeros that its product
// with any exponent is exact.
#if BYTES == 4
const int HEAD_FRACTION_BITS = 23, BIAS = 127, DIGITS = 24, LOG_TERMS = 5, EXP_TERMS = 7;
const Wide LN2 = Wide(0.693145751953125, 1.4286068203094172e-6);
const Wide THIRD = Wide(0.3333333432674407958984375, -9.934107462565104e-9);
uint head(T x) { return floatBitsToUint(x); }
uint tail(T x) { return 0; }
T assemble(uint head_bits, uint tail_bits) { return uintBitsToFloat(head_bits); }
T upper_half(T x) { return assemble(head(x) & 0xfffff000u, 0); }
#else
const int HEAD_FRACTION_BITS = 20, BIAS = 1023, DIGITS = 53, LOG_TERMS = 12, EXP_TERMS = 13;
const Wide LN2 = Wide(0.69314718036912381649lf, 1.9082149292705877e-10lf);
const Wide THIRD = Wide(0.3333333333333333333lf, 1.8503717077085942e-17lf);
uint head(T x) { return unpackDouble2x32(x).y; }
uint tail(T x) { return unpackDouble2x32(x).x; }
T assemble(uint head_bits, uint tail_bits) { return packDouble2x32(uvec2(tail_bits, head_bits)); }
T upper_half(T x) { return assemble(head(x), tail(x) & 0xf8000000u); }
#endif

#define OVER(n) T(1.0lf / n)
const T INVERSE_ODDS[] = {OVER(1), OVER(3), OVER(5), OVER(7), OVER(9), OVER(11), OVER(13),
                          OVER(15), OVER(17), OVER(19), OVER(21), OVER(23), OVER(25)};
const T INVERSE_FACTORIALS[] = {OVER(1), OVER(1), OVER(2), OVER(6), OVER(24), OVER(120), OVER(720), OVER(5040),
                                OVER(40320), OVER(362880), OVER(3628800), OVER(39916800), OVER(479001600),
                                OVER(6227020800.0lf)};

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

// For |x| >= |y|, or x = 0.
Wide exact_sum(T x, T y) {
  precise T sum = x + y;
  precise T error = (x - sum) + y;
  return Wide(sum, error);
}

// Vulkan does not promise that fma() is fused. Where it may not be, this is Dekker's product.
Wide exact_product(T x, T y) {
  precise T product = x * y;
  const T x1 = upper_half(x), y1 = upper_half(y);
  precise T x2 = x - x1;
  precise T y2 = y - y1;
  precise T error = FUSED_FMA ? fma(x, y, -product) : ((x1 * y1 - product) + x1 * y2 + x2 * y1) + x2 * y2;
  return Wide(product, error);
}

Wide wide_product(Wide x, Wide y) {
  const Wide product = exact_product(x.x, y.x);
  return Wide(product.x, fma(x.x, y.y, fma(x.y, y.x, product.y)));
}

// Of |x|, for a finite x other than 0. With |x| = m 2^e, m within a factor of sqrt(2) of 1 and s = (m - 1) / (m + 1),
// it is e ln 2 + 2 (s + s^3 / 3 + s^5 / 5 + ...).
Wide wide_log(T x) {
  uint size = head(x) & ~SIGN_BIT;
  int exponent = 0;
  if (size <= HEAD_FRACTION) {
    // A denormal is its fraction, as a whole number, times the least denormal.
    x = BYTES == 4 ? T(size) : T(size) * two_to(32) + T(tail(x));
    size = head(x);
    exponent = 2 - BIAS - DIGITS;
  }
  const int doublings = int(size - head(T(0.70710678))) >> HEAD_FRACTION_BITS;
  const T e = T(exponent + doublings);
  precise T above = assemble(size - uint(doublings << HEAD_FRACTION_BITS), tail(x)) - T(1);

  // A float's reciprocal is quick, and one Newton step makes it good enough for a double.
  T inverse = T(1.0 / float(above + T(2)));
  if (BYTES == 8) inverse = fma(fma(-(above + T(2)), inverse, T(1)), inverse, inverse);
  precise T estimate = above * inverse;
  const Wide back = exact_product(estimate, above);
  precise T remainder = ((above - T(2) * estimate) - back.x) - back.y;
  const Wide s = exact_sum(estimate, remainder * inverse);

  const Wide square = wide_product(s, s);
  T series = INVERSE_ODDS[LOG_TERMS];
  [[unroll]] for (int term = LOG_TERMS - 1; term >= 2; --term) series = fma(series, square.x, INVERSE_ODDS[term]);
  const Wide rest = wide_product(wide_product(s, square), exact_sum(THIRD.x, fma(series, square.x, THIRD.y)));
  const Wide half_log = exact_sum(s.x, rest.x);
  const Wide sum = exact_sum(e * LN2.x, T(2) * half_log.x);
  precise T small = fma(e, LN2.y, fma(T(2), half_log.y + (s.y + rest.y), sum.y));
  return Wide(sum.x, small);
}

T wide_exp(Wide t) {
  const T limit = T(BIAS + DIGITS + 2) * LN2.x;
  if (!(abs(t.x) < limit)) t = Wide(t.x < T(0) ? -limit : limit, 0);
  const T doublings = roundEven(t.x * T(1.44269504));
  precise T r = fma(-doublings, LN2.x, t.x) + fma(-doublings, LN2.y, t.y);
  T series = INVERSE_FACTORIALS[EXP_TERMS];
  [[unroll]] for (int term = EXP_TERMS - 1; term >= 2; --term) series = fma(series, r, INVERSE_FACTORIALS[term]);
  precise T near_one = T(1) + fma(r * r, series, r);
  // In two factors, so that each is a normal number even where the result is not.
  const int exponent = int(doublings);
  precise T scaled = near_one * two_to(exponent >> 1) * two_to(exponent - (exponent >> 1));
  return scaled;
}

// For a base that is negative or an operand that is 0, infinite or NaN. `size` is |x|^y if that is ordinary.
T special_power(T x, T y, T size) {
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
  if (x_size == HEAD_ONE) {
    size = T(1);
  } else if (x_extreme || y_size >= head(two_to(DIGITS + 16))) {
    size = assemble((x_size > HEAD_ONE) != y_negative ? HEAD_INFINITY : 0, 0);
  }
  return assemble(head(size) | (x_negative && y_odd ? SIGN_BIT : 0), tail(size));
}

T power(T x, T y) {
  const Wide logarithm = wide_log(x);
  const Wide product = exact_product(y, logarithm.x);
  const T size = wide_exp(Wide(product.x, fma(y, logarithm.y, product.y)));
  if (head(x) - 1 < HEAD_INFINITY - 1 && (head(y) & ~SIGN_BIT) < head(two_to(DIGITS + 16))) return size;
  return special_power(x, y, size);
}
