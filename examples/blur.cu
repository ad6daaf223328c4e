// A 7 x 7 box blur of an n x n image. The input has a border of 3 pixels, and the tuner defines the other capitals.
constexpr int radius = 3;
constexpr int side = 2 * radius + 1;
constexpr int width = THREADS_X * EACH_X;
constexpr int height = THREADS_Y * EACH_Y;

extern "C" __global__ void __launch_bounds__(THREADS_X* THREADS_Y)
    blur(float* __restrict__ out, const float* __restrict__ in, int n) {
  const int left = blockIdx.x * width;
  const int top = blockIdx.y * height;
  const int pitch = n + side - 1;
  const auto pixel = [&](int y, int x) { return in[min(top + y, pitch - 1) * pitch + min(left + x, pitch - 1)]; };
#if STAGED
  __shared__ float tile[height + side - 1][width + side - 1];
  for (int y = threadIdx.y; y < height + side - 1; y += THREADS_Y) {
    for (int x = threadIdx.x; x < width + side - 1; x += THREADS_X) tile[y][x] = pixel(y, x);
  }
  __syncthreads();
  const auto read = [&](int y, int x) { return tile[y][x]; };
#else
  const auto read = pixel;
#endif

  // A thread's pixels lie below each other, so that they share the sums of the rows.
#pragma unroll
  for (int column = 0; column < EACH_X; ++column) {
    const int x = threadIdx.x + column * THREADS_X;
    const int first = threadIdx.y * EACH_Y;
    float rows[EACH_Y + side - 1] = {};
#pragma unroll
    for (int row = 0; row < EACH_Y + side - 1; ++row) {
      for (int step = 0; step < side; ++step) rows[row] += read(first + row, x + step);
    }
#pragma unroll
    for (int row = 0; row < EACH_Y; ++row) {
      float sum = 0;
      for (int step = 0; step < side; ++step) sum += rows[row + step];
      if (top + first + row < n && left + x < n) out[(top + first + row) * n + left + x] = sum / (side * side);
    }
  }
}
