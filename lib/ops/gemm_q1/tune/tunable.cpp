
#include <algorithm>

#include "base/memory.hpp"
#include "machine/cpu.hpp"
#include "ops/gemm_q1/kernels.hpp"
#include "ops/gemm_q1/tune/reference.hpp"
#include "ops/list.hpp"
#include "ops/product/product.hpp"
#include "ops/product/tune/space.hpp"
#include "tftune/gemm_q1.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {
namespace {

class GemmQ1Trial final : public Trial {
 public:
  GemmQ1Trial(Context context, const Problem& problem) : context_(std::move(context)), problem_(problem) {
    fill_random(x_, 1, -1, 1, problem.threads);
    blocks_ = random_q1_blocks(n_, k_);
    packed_ = pack_copies<PackedQ1>(copies_, problem.threads, [&] { return PackedQ1(context_, blocks_, n_, k_); });
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, plan = make_plan(config)] { plan.run(x_, *packed_[rotation_.next(copies_)], y_); });
  }

  std::optional<std::string> check(const Config& config) override {
    std::ranges::fill(y_, NAN);
    make_plan(config).run(x_, *packed_[0], y_);
    if (auto fault = find_poison(y_, n_)) return fault;
    for (const int64_t place : sample_indices(m_ * n_, std::max<int64_t>(128, 256 * kibi / k_))) {
      const auto [sum, tolerance] =
          q1_reference(std::span(x_).subspan(place / n_ * k_, k_), &blocks_[place % n_ * q1_bytes(k_)]);
      if (!(std::abs(y_[place] - sum) <= tolerance)) {
        return fmt::format("row {}, column {} is {}, not {}", place / n_, place % n_, y_[place], sum);
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    const int64_t bytes = round_up(std::ssize(blocks_), cache_line_bytes);
    return read_probes(context_, problem_.threads, bytes, [this, bytes] {
      // A PackedQ1 does not expose its memory, so the probe allocates as much of its own on its first run.
      if (probed_.bytes() == 0) zero(probed_ = Buffer(copies_ * bytes), problem_.threads);
      return probed_.as<std::byte>() + rotation_.next(copies_) * bytes;
    });
  }

 private:
  GemmQ1Plan make_plan(const Config& config) const { return {context_, m_, n_, k_, plan_options(problem_, config)}; }

  Context context_;
  Problem problem_;
  int64_t m_ = dimension(problem_, "m");
  int64_t n_ = dimension(problem_, "n");
  int64_t k_ = dimension(problem_, "k");
  int64_t copies_ = rotation_copies(context_.cpu(), problem_, q1_bytes(n_* k_));
  Rotation rotation_;
  Buffer x_memory_ = operand_buffer("x", 4 * m_ * k_);
  Buffer y_memory_ = operand_buffer("y", 4 * m_ * n_);
  std::span<float> x_{x_memory_.as<float>(), static_cast<size_t>(m_* k_)};
  std::span<float> y_{y_memory_.as<float>(), static_cast<size_t>(m_* n_)};
  std::vector<std::byte> blocks_;
  std::vector<std::optional<PackedQ1>> packed_;
  Buffer probed_;
};

class GemmQ1Tunable final : public Tunable {
 public:
  const Op& op() const override { return gemm_q1_op(); }

  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base, Suite suite) const override {
    Problem cold = base;
    cold.cache = CacheState::cold;
    std::vector<Problem> problems = suite == Suite::tune ? thread_ladder(cold, 8) : std::vector<Problem>{};
    if (suite == Suite::tune) problems.push_back(product_problem(cold, 2, ladder_k, ladder_k));
    for (const int64_t m : {1, 8, 64, 512}) problems.push_back(product_problem(cold, m, 4096, 4096));
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    Knob microkernel{"microkernel", {}};
    for (const Q1Microkernel& tile : q1_microkernels(machine.cpu)) {
      if (tile.mr < 2 * dimension(problem, "m")) microkernel.values.emplace_back(tile.name);
    }
    return product_space(machine, problem,
                         {microkernel, block_knob("mc", {4, 8, 16, 32, 64, 128}, dimension(problem, "m")),
                          block_knob("nc", {64, 128, 256, 512, 1024, 4096, 16384}, dimension(problem, "n")),
                          block_knob("kc", {256, 512, 1024, 2048, 4096, 8192, 16384}, dimension(problem, "k"))});
  }

  /// The usual rule: a square tile of three fp32 operands in three quarters of L1, and threads by core count.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    const auto side = static_cast<int64_t>(std::sqrt(0.75 * cache_bytes(machine.cpu, 1) / 12));
    const int64_t block = std::max<int64_t>(round_down(side, 8), 8);
    const int threads = rule_of_thumb_threads(machine.cpu, problem);
    return {
        {{"mc", block}, {"nc", block}, {"kc", std::max(round_down(side, q1_group), q1_group)}, {"threads", threads}},
        {{"threads", threads}}};
  }

  /// A panel takes 46 vector instructions for 32 steps along k, which is 128 FMAs' worth of products; and no CPU has
  /// more than twice as many vector units as FMA units.
  Work work(const Problem& problem) const override {
    const double m = dimension(problem, "m");
    const int64_t n = dimension(problem, "n");
    const int64_t k = dimension(problem, "k");
    return {.bytes = q1_bytes(n * k) + 4 * m * (k + n), .flops = 2 * m * n * k, .peak_over_fma = 2 * 128 / 46.0};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const double weights = q1_bytes(dimension(problem, "n") * dimension(problem, "k"));
    return work(problem).bytes + 2.1 * weights * rotation_copies(machine.cpu, problem, weights);
  }

  Problem slice(const Problem& problem, double fraction) const override {
    return slice_product(problem, fraction, q1_group);
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<GemmQ1Trial>(context, problem);
  }
};

}  // namespace

const Tunable& gemm_q1_tunable() {
  static const GemmQ1Tunable tunable;
  return tunable;
}

}  // namespace tftune
