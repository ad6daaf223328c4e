/* A tiled matrix product whose tile sizes are compile-time constants. spec.json tunes them.
 * Usage: matmul N          prints its time
 *        matmul N check    compares its result with a plain loop's */
#define _POSIX_C_SOURCE 199309L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { illegal_config = 77 };

/* Sums TILE_M x TILE_N products in registers, TILE_K steps at a time. */
static void multiply(int n, const float* restrict a, const float* restrict b, float* restrict c) {
  for (int depth = 0; depth < n; depth += TILE_K) {
    for (int left = 0; left < n; left += TILE_N) {
      for (int top = 0; top < n; top += TILE_M) {
        float sums[TILE_M][TILE_N] = {{0}};
        for (int k = depth; k < depth + TILE_K; ++k) {
          for (int i = 0; i < TILE_M; ++i) {
            for (int j = 0; j < TILE_N; ++j) sums[i][j] += a[(top + i) * n + k] * b[k * n + left + j];
          }
        }
        for (int i = 0; i < TILE_M; ++i) {
          float* row = c + (top + i) * n + left;
          for (int j = 0; j < TILE_N; ++j) row[j] = depth == 0 ? sums[i][j] : row[j] + sums[i][j];
        }
      }
    }
  }
}

/* The inputs are small whole numbers, so every order of summing gives the same result. */
static int is_right(int n, const float* a, const float* b, const float* c) {
  for (int index = 0; index < n * n; ++index) {
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += a[index / n * n + k] * b[k * n + index % n];
    if (c[index] != sum) {
      fprintf(stderr, "element %d is %g, not %g\n", index, c[index], sum);
      return 0;
    }
  }
  return 1;
}

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  const int n = argc > 1 ? atoi(argv[1]) : 0;
  if (n < 1 || n > 8192) return 2;
  if (n % TILE_M != 0 || n % TILE_N != 0 || n % TILE_K != 0) return illegal_config;
  float* a = malloc(3 * sizeof(float) * n * n);
  if (a == NULL) return 2;
  float* b = a + n * n;
  float* c = b + n * n;
  for (int index = 0; index < 3 * n * n; ++index) a[index] = index < 2 * n * n ? (float)(rand() % 9 - 4) : NAN;

  multiply(n, a, b, c);
  const int status = argc > 2 && !is_right(n, a, b, c);
  for (int repeat = 0; argc == 2 && repeat < 3; ++repeat) {
    const double start = now_ns();
    multiply(n, a, b, c);
    printf("tftune-time-ns: %.0f\n", now_ns() - start);
  }
  free(a);
  return status;
}
