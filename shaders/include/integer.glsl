// Integer division and powers, with a result for every input.
bool is_nan(T x) { return false; }

T divide(T x, T y) {
  if (y == T(0)) return ~T(0);
#ifdef SIGNED
  // As unsigned numbers the magnitudes cannot overflow.
  const T magnitude = T(UNSIGNED_T(x < T(0) ? -x : x) / UNSIGNED_T(y < T(0) ? -y : y));
  return (x ^ y) < T(0) ? -magnitude : magnitude;
#else
  return x / y;
#endif
}

T power(T x, T y) {
#ifdef SIGNED
  if (y < T(0)) return x != T(1) && x != T(-1) ? T(0) : (y & T(1)) == T(0) ? T(1) : x;
#endif
  T product = T(1);
  for (; y != T(0); y >>= 1) {
    if ((y & T(1)) != T(0)) product *= x;
    x *= x;
  }
  return product;
}
