#include "ops/delta_net/tune/reference.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace tftune {

std::optional<std::string> check_delta_row(const DeltaNetDescription& sizes, const DeltaNetArrays& arrays,
                                           int64_t row) {
  const auto [tokens, heads, key_heads, width, sequences] = sizes;
  const int64_t sequence = row / width / heads, head = row / width % heads, value = row % (heads * width);
  const auto differs = [](float result, double exact) { return !(std::abs(result - exact) <= 1e-4); };
  std::vector<double> state(arrays.state.begin() + row * width, arrays.state.begin() + (row + 1) * width);
  for (int64_t step = 0; step < tokens; ++step) {
    const int64_t token = sequence * tokens + step;
    const float* const q = &arrays.q[token * arrays.q_stride + head % key_heads * width];
    const float* const k = &arrays.k[token * arrays.k_stride + head % key_heads * width];
    const double decay = std::exp(double{arrays.gate[token * heads + head]});
    for (double& cell : state) cell *= decay;
    const double error =
        arrays.v[token * arrays.v_stride + value] - std::inner_product(state.begin(), state.end(), k, 0.0);
    for (int64_t i = 0; i < width; ++i) state[i] += arrays.beta[token * heads + head] * error * k[i];

    const double exact = std::inner_product(state.begin(), state.end(), q, 0.0) / std::sqrt(width);
    if (const float result = arrays.y[token * heads * width + value]; differs(result, exact))
      return fmt::format("value {} of token {} is {}, not {}", value, token, result, exact);
    const int64_t kept = ((tokens - 1 - step) * sequences * heads * width + row) * width;
    for (int64_t i = 0; kept < std::ssize(arrays.states) && i < width; ++i) {
      if (differs(arrays.states[kept + i], state[i]))
        return fmt::format("row {} of the state has {}, not {}, at token {}", row, arrays.states[kept + i], state[i],
                           token);
    }
  }
  return std::nullopt;
}

}  // namespace tftune
