#include "ops/matmul/tune/reference.hpp"
#include "ops/matmul/tune/tunable.hpp"
#include "tune/measure/limit.hpp"

namespace tftune {
namespace {

MatmulDescription matmul_description(const Problem& problem) {
  const int64_t experts = dimension(problem, "batch");
  const FloatType type = problem.dtype == "bf16" ? FloatType::bf16 : FloatType::f32;
  return {.weights = {std::string(format_of(problem).name), dimension(problem, "n"), dimension(problem, "k"), experts,
                      lies_in_place(problem)},
          .m = dimension(problem, "m"),
          .x = type,
          .y = type,
          .experts_used = experts > 1 ? experts : 0,
          .x_per_route = experts > 1};
}

int64_t row_bytes(const MatmulDescription& description) {
  return description.m * description.weights.experts * (description.x == FloatType::f32 ? 4 : 2);
}

std::vector<float> floats_of(std::span<const std::byte> bytes, FloatType type) {
  std::vector<float> floats(bytes.size() / (type == FloatType::f32 ? 4 : 2));
  if (type == FloatType::bf16) dequantize("bf16", bytes, floats);
  if (type == FloatType::f32) std::memcpy(floats.data(), bytes.data(), bytes.size());
  return floats;
}

}  // namespace

PackedProductTrial::PackedProductTrial(Context trial_context, const Problem& trial_problem)
    : context(std::move(trial_context)),
      problem(trial_problem),
      description(matmul_description(problem)),
      blocks(random_blocks(format, description.weights.experts * description.weights.n, description.weights.k)),
      copies(rotation_copies(context.cpu(), problem, blocks.size())),
      x_(operand_buffer("x", row_bytes(description) * description.weights.k)),
      y_(operand_buffer("y", row_bytes(description) * description.weights.n)) {
  if (description.x == FloatType::f32) {
    fill_random({x_.as<float>(), x().size() / 4}, 1, -1, 1, problem.threads);
  } else {
    for (int64_t at = 0; at < x_.bytes() / 2; ++at) x_.as<uint16_t>()[at] = float_to_bf16(random_value(at, 1));
  }
}

Timer PackedProductTrial::prepare(const Config& config) {
  return wall_timer([this, run = plan(config)] { run(rotation_.next(copies)); });
}

std::optional<std::string> PackedProductTrial::check(const Config& config) {
  const auto& [name, n, k, experts, in_place] = description.weights;
  std::ranges::fill(y(), std::byte{0xFF});  // NaN in either type
  plan(config)(0);
  const std::vector<float> results = floats_of(y(), description.y);
  if (auto fault = find_poison(results, n)) return fault;
  const bool in_bf16 = config.contains("microkernel") && rounds_to_bf16(format, in_place, config);
  const int64_t x_row_bytes = x_.bytes() / (description.m * experts);
  for (const int64_t place : sample_indices(std::ssize(results), std::clamp<int64_t>(128 * kibi / k, 64, 512))) {
    const int64_t row = place / n;
    const auto [sum, tolerance] =
        reference_sum(format, floats_of(x().subspan(row * x_row_bytes, x_row_bytes), description.x),
                      &blocks[(row % experts * n + place % n) * stored_bytes(format, k)], in_bf16);
    const double rounding = description.y == FloatType::bf16 ? 0x1p-8 * (std::abs(sum) + tolerance) : 0;
    if (!(std::abs(results[place] - sum) <= tolerance + rounding))
      return fmt::format("row {}, column {} is {}, not {}", row, place % n, results[place], sum);
  }
  return std::nullopt;
}

std::vector<Timer> PackedProductTrial::bandwidth_probes() {
  const int64_t bytes = round_up(std::ssize(blocks), cache_line_bytes);
  return read_probes(context, problem.threads, bytes, [this, bytes] {
    // Packed weights do not expose their memory, so the probe allocates as much of its own on its first run.
    if (probed_.bytes() == 0) zero(probed_ = Buffer(copies * bytes), problem.threads);
    return probed_.as<std::byte>() + rotation_.next(copies) * bytes;
  });
}

}  // namespace tftune
