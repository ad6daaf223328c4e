#include "tune/search/tunable.hpp"

#include <cmath>

#include "ops/delta_net/kernels.hpp"
#include "ops/delta_net/tune/reference.hpp"
#include "ops/list.hpp"

namespace tftune {
namespace {

class DeltaNetTrial final : public Trial {
 public:
  DeltaNetTrial(Context context, Problem problem) : context_(std::move(context)), problem_(std::move(problem)) {
    const auto [tokens, heads, key_heads, head, sequences] = sizes_;
    const auto filled = [&](int64_t floats, float low, float high) {
      const auto numbers = elements_of<float>(buffers_.emplace_back(operand_buffer("an array", 4 * floats)));
      fill_random(numbers, buffers_.size(), low, high, problem_.threads);
      return numbers.first(floats);
    };
    // Keys have a length of about 1, as in the models. With longer ones the state would grow without bound.
    const float key = std::sqrt(3.0F / head);
    const int64_t rows = sequences * tokens, state = sequences * heads * head * head;
    arrays_ = {.q = filled(rows * key_heads * head, -1, 1),
               .k = filled(rows * key_heads * head, -key, key),
               .v = filled(rows * heads * head, -1, 1),
               .gate = filled(rows * heads, -0.2F, 0),
               .beta = filled(rows * heads, 0, 1),
               .state = filled(state, -1, 1),
               .y = filled(rows * heads * head, 0, 1),
               .states = filled(state, 0, 1),
               .q_stride = key_heads * head,
               .k_stride = key_heads * head,
               .v_stride = heads * head};
  }

  Timer prepare(const Config& config) override {
    const DeltaNetPlan plan(context_, sizes_, plan_options(problem_, config));
    return wall_timer([this, plan] { plan.run(arrays_); });
  }

  std::optional<std::string> check(const Config& config) override {
    std::ranges::fill(arrays_.y, NAN);
    std::ranges::fill(arrays_.states, NAN);
    prepare(config)(1);
    for (const int64_t row : sample_indices(sizes_.sequences * sizes_.heads * sizes_.head, 64)) {
      if (auto fault = check_delta_row(sizes_, arrays_, row)) return fault;
    }
    return std::nullopt;
  }

 private:
  const Context context_;
  const Problem problem_;
  const DeltaNetDescription sizes_ = delta_net_description(problem_);
  std::vector<Buffer> buffers_;
  DeltaNetArrays arrays_;
};

class DeltaNetTunable final : public Tunable {
 public:
  const Op& op() const override { return delta_net_op(); }

  /// A short prompt, at the heads of Qwen3.5.
  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    return {with_shape(base, {{"tokens", {64}}, {"heads", {32}}, {"key_heads", {16}}, {"head", {128}}})};
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    return {threads_knob(machine, problem)};
  }

  /// For each token, a cell of the state is scaled once and is in three products.
  Work work(const Problem& problem) const override {
    const auto [tokens, heads, key_heads, head, sequences] = delta_net_description(problem);
    const double cells = 1.0 * sequences * heads * head * head;
    return {.bytes = 8 * (cells + 1.0 * sequences * tokens * ((heads + key_heads) * head + heads)),
            .flops = 7 * cells * tokens};
  }

  double footprint_bytes(const Machine& /*machine*/, const Problem& problem) const override {
    return work(problem).bytes;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<DeltaNetTrial>(context, problem);
  }
};

}  // namespace

const Tunable& delta_net_tunable() {
  static const DeltaNetTunable tunable;
  return tunable;
}

}  // namespace tftune
