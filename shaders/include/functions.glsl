// The functions of BinaryFunction, in its order, and the copy that permute uses.
const uint ADD = 0, SUB = 1, MUL = 2, DIV = 3, POW = 4, PRELU = 5, MIN = 6, MAX = 7, COPY = 8;

#if BYTES < 4

T apply(T x, T y) { return x; }

#else

#ifdef FLOATING
#include "floating.glsl"
#else
#include "integer.glsl"
#endif

T apply(T x, T y) {
  if (FUNCTION == ADD) return x + y;
  if (FUNCTION == SUB) return x - y;
  if (FUNCTION == MUL) return x * y;
  if (FUNCTION == DIV) return divide(x, y);
  if (FUNCTION == POW) return power(x, y);
  if (FUNCTION == PRELU) return x < T(0) ? x * y : x;
  if (FUNCTION == MIN) return is_nan(x) ? x : is_nan(y) ? y : min(x, y);
  if (FUNCTION == MAX) return is_nan(x) ? x : is_nan(y) ? y : max(x, y);
  return x;
}

#endif
