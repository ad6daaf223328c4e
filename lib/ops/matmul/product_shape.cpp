// Checks a caller's description and arrays.
#include "base/fail.hpp"
#include "ops/matmul/packed_product.hpp"

namespace tftune {

ExpertLoad expert_load(int64_t tokens, int64_t experts, int64_t experts_used) {
  const double share = std::min(static_cast<double>(experts_used) / experts, 1.0);
  const int64_t busy = std::max<int64_t>(std::llround(experts * (1 - std::pow(1 - share, tokens))), 1);
  return {busy, std::max<int64_t>(std::llround(1.0 * tokens * experts_used / busy), 1)};
}

ProductShape::ProductShape(const MatmulDescription& description, Isa isa)
    : MatmulDescription(description), layout(weights, isa) {
  if (m < 0) reject("matmul: m must be at least 0; got {}", m);
  if (experts_used < 0) reject("matmul: experts_used must be at least 0; got {}", experts_used);
  if (!grouped() && weights.experts > 1) reject("matmul: weights of {} experts need experts_used", weights.experts);
  if (!grouped() && x_per_route) reject("matmul: x_per_route needs experts_used");
  for (const FloatType type : {x, y}) name_among({"f32", "bf16"}, type, "a FloatType");
  if (ldx == 0) ldx = weights.k;
  if (ldy == 0) ldy = weights.n;
  if (ldx < weights.k) reject("matmul: ldx must be 0 or at least k={}; got {}", weights.k, ldx);
  if (ldy < weights.n) reject("matmul: ldy must be 0 or at least n={}; got {}", weights.n, ldy);
  checked_elements(std::array{m, std::max<int64_t>(experts_used, 1), std::max({ldx, ldy, int64_t{1}})},
                   "matmul: x or y");
}

Problem ProductShape::problem() const {
  const ExpertLoad load = grouped() ? expert_load(m, weights.experts, experts_used) : ExpertLoad{1, m};
  Problem problem{.dtype = x == FloatType::bf16 ? "bf16" : "f32",
                  .shape = {{"m", {std::max<int64_t>(load.rows, 1)}},
                            {"n", {std::max<int64_t>(weights.n, 1)}},
                            {"k", {std::max(weights.k, layout.format.block_weights)}}},
                  .attributes = {{"weights", std::string(layout.format.name)}}};
  if (!layout.packed) problem.attributes["storage"] = "in_place";
  if (load.experts > 1) problem.shape["batch"] = {load.experts};
  return problem;
}

void PackedProduct::check(const PackedWeights& w, const MatmulArrays& arrays) const {
  const auto sizes = [](const WeightsDescription& weights) {
    return fmt::format("n={},k={}{} as {}", weights.n, weights.k,
                       weights.experts > 1 ? fmt::format(",experts={}", weights.experts) : "", weights.format);
  };
  const PanelLayout& planned = shape_.layout;
  const auto& [format, n, k, experts, in_place] = planned.weights;
  const WeightsDescription& given = w.layout.weights;
  if (&w.layout.format != &planned.format || given.n != n || given.k != k || given.experts != experts)
    reject("matmul: the plan is for {}; the weights have {}", sizes(planned.weights), sizes(given));
  if (w.layout.packed != planned.packed)
    reject("matmul: the plan is for {}; these are {}", planned.packed ? "packed weights" : "weights in place",
           planned.packed ? "in place" : "packed");
  if (planned.packed && w.layout.isa != planned.isa)
    reject("matmul: the weights were packed for {}, and the plan runs {}", to_string(w.layout.isa),
           to_string(planned.isa));

  const auto used = [&](char name, std::span<const std::byte> bytes, FloatType type, int64_t rows, int64_t width,
                        int64_t leading) {
    const int64_t size = type == FloatType::f32 ? 4 : 2;
    const int64_t elements = rows == 0 || width == 0 ? 0 : (rows - 1) * leading + width;
    if (std::ssize(bytes) < elements * size)
      reject("matmul: {} must have at least {} elements of {} bytes; got {}", name, elements, size,
             bytes.size() / size);
    if (reinterpret_cast<uintptr_t>(bytes.data()) % size != 0)
      reject("matmul: {} is not aligned to its {}-byte elements", name, size);
    return bytes.first(elements * size);
  };
  const auto x = used('x', arrays.x.bytes, shape_.x, shape_.x_rows(), k, shape_.ldx);
  const auto y = used('y', arrays.y.bytes, shape_.y, shape_.y_rows(), n, shape_.ldy);
  if (!arrays.bias.empty() && std::ssize(arrays.bias) != experts * n)
    reject("matmul: the bias must have n={} elements{}; got {}", n, experts > 1 ? " for each expert" : "",
           arrays.bias.size());
  if (std::ssize(arrays.routes) != shape_.m * shape_.experts_used)
    reject("matmul: there must be m * experts_used = {} routes; got {}", shape_.m * shape_.experts_used,
           arrays.routes.size());
  for (const int32_t& route : arrays.routes) {
    if (route < -1 || route >= given.experts)
      reject("matmul: route {} must be from -1 to {}; got {}", &route - arrays.routes.data(), experts - 1, route);
  }
  if (overlap({w.panel(0, 0), static_cast<size_t>(w.layout.bytes())}, y))
    reject("matmul: y must not overlap the weights");
  if (overlap(x, y) || overlap(std::as_bytes(arrays.bias), y) || overlap(std::as_bytes(arrays.routes), y))
    reject("matmul: y must not overlap x, the bias or the routes");
}

}  // namespace tftune
