// Tunes a kernel of one's own, a blocked transpose, and then looks its config up as a deployment would.
// Usage: example-tune-transpose PROFILE
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "tftune/tune.hpp"

static void transpose(const float* in, float* out, int64_t n, const tftune::Config& config) {
  const int64_t rows = std::get<int64_t>(config.at("rows"));
  const int64_t columns = std::get<int64_t>(config.at("columns"));
  for (int64_t top = 0; top < n; top += rows) {
    for (int64_t left = 0; left < n; left += columns) {
      for (int64_t row = top; row < std::min(top + rows, n); ++row) {
        for (int64_t column = left; column < std::min(left + columns, n); ++column)
          out[column * n + row] = in[row * n + column];
      }
    }
  }
}

int main(int argc, char** argv) try {
  const tftune::UserKernel kernel{.name = "transpose",
                                  .knobs = {{"rows", {1, 4, 16, 64, 256}}, {"columns", {4, 8, 16, 64, 256}}},
                                  .defaults = {{"rows", 64}, {"columns", 64}},
                                  .constraint = [](const tftune::Config& config, const tftune::Shape& shape) {
                                    return std::get<int64_t>(config.at("columns")) <= shape.at("n")[0];
                                  }};
  const char* profile = argc > 1 ? argv[1] : "transpose.json";

  constexpr int64_t n = 512;
  std::vector<float> in(n * n), out(n * n);
  std::iota(in.begin(), in.end(), 0.0F);
  const auto run = [&](const tftune::Config& config) { transpose(in.data(), out.data(), n, config); };
  const auto check = [&](const tftune::Config& config) {
    std::ranges::fill(out, -1.0F);  // What an earlier config left must not pass for this one's result.
    run(config);
    for (int64_t index = 0; index < n * n; ++index) {
      if (out[index] != in[index % n * n + index / n]) return false;
    }
    return true;
  };
  const auto report = tftune::tune(kernel, {.shape = {{"n", {n}}}, .run = run, .check = check, .output = profile});
  if (report.doubtful) {
    std::fprintf(stderr, "nothing was stored, since the machine was disturbed: %s\n", report.disturbance.c_str());
    return 1;
  }
  std::printf("%s takes %.0f ns, and the default %.0f ns\n", tftune::to_string(report.best).c_str(), report.cost,
              report.default_cost);

  // This part needs only tftune::runtime.
  const tftune::Context context({.profile = profile});
  std::puts(tftune::to_string(tftune::look_up(context, kernel, {{"n", {n}}})).c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
