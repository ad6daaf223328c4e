
#include <cmath>

#include "base/memory.hpp"
#include "ops/gemm/blocking.hpp"
#include "ops/product/product.hpp"
#include "ops/product/tune/space.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {
namespace {

GemmDescription description_of(const Problem& problem) {
  return {.m = dimension(problem, "m"),
          .n = dimension(problem, "n"),
          .k = dimension(problem, "k"),
          .a = form_of(problem, "a"),
          .b = form_of(problem, "b"),
          .batch = dimension(problem, "batch")};
}

/// A packed B serves the whole batch.
int64_t b_elements(const GemmDescription& gemm) {
  return gemm.n * gemm.k * (gemm.b == MatrixForm::packed ? 1 : gemm.batch);
}

/// In a cold problem it is B, the weights, that rotates; A and C are activations, which a model has just touched.
class GemmTrial final : public Trial {
 public:
  GemmTrial(Context context, const Problem& problem)
      : context_(std::move(context)),
        problem_(problem),
        gemm_(description_of(problem)),
        copies_(rotation_copies(context_.cpu(), problem, 4.0 * b_elements(gemm_))) {
    fill_random(a(), 1, -1, 1, problem.threads);
    fill_random(c(), 3, -1, 1, problem.threads);
    make_b(gemm_.b == MatrixForm::packed ? 1 : copies_);
    if (gemm_.b != MatrixForm::packed) return;
    packed_ = pack_copies<PackedMatrix>(
        copies_, problem.threads, [&] { return PackedMatrix(context_, b(0), gemm_.n, gemm_.k, MatrixForm::plain); });
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, plan = GemmPlan(context_, gemm_, plan_options(problem_, config))] {
      run(plan, rotation_.next(copies_));
    });
  }

  std::optional<std::string> check(const Config& config) override {
    std::ranges::fill(c(), NAN);
    run(GemmPlan(context_, gemm_, plan_options(problem_, config)), 0);
    if (auto fault = find_poison(c(), gemm_.n)) return fault;
    const auto& [m, n, k] = std::tie(gemm_.m, gemm_.n, gemm_.k);
    for (const int64_t place : sample_indices(std::ssize(c()), std::max<int64_t>(256, 512 * kibi / k))) {
      const int64_t product = place / (m * n);
      const int64_t i = place / n % m;
      const int64_t j = place % n;
      const int64_t b_first = gemm_.b == MatrixForm::packed ? 0 : product * n * k;
      double sum = 0;
      double magnitude = 0;
      for (int64_t at = 0; at < k; ++at) {
        const double term = static_cast<double>(random_value(
                                product * m * k + (gemm_.a == MatrixForm::plain ? i * k + at : at * m + i), 1)) *
                            random_value(b_first + (gemm_.b == MatrixForm::transposed ? j * k + at : at * n + j), 2);
        sum += term;
        magnitude += std::abs(term);
      }
      // Terms of random sign keep the partial sums small, so this is far above rounding and far below a lost term.
      if (!(std::abs(c()[place] - sum) <= 16 * 0x1p-24 * magnitude)) {
        return fmt::format("row {}, column {} is {}, not {}", place / n, j, c()[place], sum);
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    return read_probes(context_, problem_.threads, 4 * b_floats_, [this] {
      // A PackedMatrix does not expose its memory, so the probe allocates as many plain copies on its first run.
      if (b_.bytes() < 4 * copies_ * b_floats_) make_b(copies_);
      return std::as_bytes(b(rotation_.next(copies_))).data();
    });
  }

 private:
  void make_b(int64_t copies) {
    b_ = operand_buffer("b", 4 * copies * b_floats_);
    fill_random(elements_of<float>(b_), 2, -1, 1, problem_.threads);
  }

  std::span<float> a() const { return elements_of<float>(a_); }
  std::span<float> b(int64_t copy) const { return {b_.as<float>() + copy * b_floats_, static_cast<size_t>(b_floats_)}; }
  std::span<float> c() const { return elements_of<float>(c_); }

  void run(const GemmPlan& plan, int64_t copy) const {
    packed_.empty() ? plan.run(a(), b(copy), c()) : plan.run(a(), *packed_[copy], c());
  }

  Context context_;
  Problem problem_;
  GemmDescription gemm_;
  int64_t copies_;
  Rotation rotation_;
  int64_t b_floats_ = round_up(b_elements(gemm_), 16);
  Buffer a_ = operand_buffer("a", 4 * gemm_.batch * gemm_.m * gemm_.k);
  Buffer b_;
  Buffer c_ = operand_buffer("c", 4 * gemm_.batch * gemm_.m * gemm_.n);
  std::vector<std::optional<PackedMatrix>> packed_;
};

class GemmTunable final : public Tunable {
 public:
  const Op& op() const override { return gemm_op(); }

  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    Problem weights = base;
    weights.attributes.emplace("b", "packed");
    weights.cache = CacheState::cold;
    std::vector<Problem> problems{product_problem(base, 256, 256, 256), product_problem(base, 1024, 1024, 1024)};
    for (const int64_t m : {1, 8, 64, 512}) problems.push_back(product_problem(weights, m, 2048, 2048));
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const GemmDescription gemm = description_of(problem);
    Knob microkernel{"microkernel", {}};
    for (const Microkernel& tile : microkernels(kernel_isa(machine.cpu))) {
      // Few rows a tile, or B left unpacked, cannot win once many rows share B.
      const int64_t most_rows = tile.mr == 1                                    ? 2
                                : tile.nv == 1                                  ? 32
                                : tile.kind == TileKind::panels && tile.mr >= 4 ? max_elements
                                                                                : 32 * tile.mr;
      if (reads(tile, gemm.a, gemm.b) && (gemm.m <= most_rows || gemm.n <= tile.nr))
        microkernel.values.emplace_back(tile.name);
    }
    const Knob kc = gemm.b == MatrixForm::plain && gemm.m <= 128
                        ? block_knob("kc", {8, 16, 32, 64, 128, 256, 512, 1024}, gemm.k)
                        : block_knob("kc", {64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096}, gemm.k);
    std::vector<Knob> knobs{microkernel, block_knob("mc", {24, 48, 72, 120, 168, 264, 528, 1056}, gemm.m),
                            block_knob("nc", {16, 64, 128, 192, 384, 768, 1536, 3072, 6144}, gemm.n), kc};
    if (gemm.b == MatrixForm::packed && gemm.m <= 32) knobs.push_back({"prefetch", {"l1", "l2", "none"}});
    return product_space(machine, problem, knobs);
  }

  /// The rule of thumb for threads, and each kind of tile with the blocks that suit it.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    std::vector<Config> configs{{{"threads", rule_of_thumb_threads(machine.cpu, problem)}}};
    if (form_of(problem, "b") == MatrixForm::packed && dimension(problem, "m") <= 2) {
      configs.push_back({{"prefetch", "none"}, {"kc", 4096}});  // Long streams, which the hardware follows by itself.
    }
    for (const int64_t mc : {56, 112}) {
      if (dimension(problem, "m") > mc) configs.push_back({{"split", "m"}, {"mc", mc}, {"nc", 64}});
    }
    if (dimension(problem, "m") > 128) configs.push_back({{"split", "mn"}, {"nc", 1536}, {"kc", 1024}, {"mc", 120}});
    for (const int64_t m : {int64_t{8}, int64_t{256}}) {
      if (dimension(problem, "m") > 128) break;
      Problem other = problem;
      other.shape["m"] = {m};
      configs.push_back(op().default_config(machine, other));
      configs.back().erase("threads");
    }
    return configs;
  }

  Work work(const Problem& problem) const override {
    const GemmDescription gemm = description_of(problem);
    const double rows = 1.0 * gemm.batch * gemm.m;
    return {.bytes = 4 * (b_elements(gemm) + rows * (gemm.k + gemm.n)), .flops = 2 * rows * gemm.n * gemm.k};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const GemmDescription gemm = description_of(problem);
    const double b_bytes = 4.0 * b_elements(gemm);
    const double packed_bytes = gemm.b == MatrixForm::packed ? 4.0 * round_up(gemm.n, 16) * (gemm.k + 2) : 0;
    return work(problem).bytes - b_bytes + (b_bytes + packed_bytes) * rotation_copies(machine.cpu, problem, b_bytes);
  }

  Problem slice(const Problem& problem, double fraction) const override {
    return slice_product(problem, fraction, a_chunk);
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<GemmTrial>(context, problem);
  }
};

}  // namespace

const Tunable& gemm_tunable() {
  static const GemmTunable tunable;
  return tunable;
}

}  // namespace tftune
