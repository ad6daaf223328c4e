#include "tftune/gemm.hpp"

#include <cmath>
#include <random>
#include <thread>

#include "ops/gemm/microkernel.hpp"
#include "support/arrays.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

/// A product with gaps between its rows and matrices, all of which hold NaN.
class GappedProduct {
 public:
  GappedProduct(GemmDescription gemm, int64_t gap) : gemm_(gemm), a_(0, 0), b_(0, 0), c_(0, 0), bias_(gemm.n, 4) {
    const auto lay_out = [&](int64_t rows, int64_t columns, int64_t batch, int64_t& leading,
                             std::optional<int64_t>& stride, uint32_t seed) {
      leading = columns + gap;
      stride = rows * leading + 2 * gap;
      Unaligned array((batch - 1) * *stride + (rows - 1) * leading + columns, seed);
      for (int64_t place = 0; place < array.size(); ++place) {
        if (place % *stride >= rows * leading || place % *stride % leading >= columns) array[place] = NAN;
      }
      return array;
    };
    auto& [m, n, k, a, b, lda, ldb, ldc, batch, stride_a, stride_b, stride_c] = gemm_;
    a_ = lay_out(a == MatrixForm::plain ? m : k, a == MatrixForm::plain ? k : m, batch, lda, stride_a, 1);
    b_ = lay_out(b == MatrixForm::plain ? k : n, b == MatrixForm::plain ? n : k, b == MatrixForm::packed ? 1 : batch,
                 ldb, stride_b, 2);
    c_ = lay_out(m, n, batch, ldc, stride_c, 3);
    if (b == MatrixForm::packed) stride_b = 0;
  }

  /// Counts the elements that are off by more than the documented bound, and the gaps that were written.
  int64_t wrong_elements(const Context& context, const Config& config, float alpha, float beta, bool biased) const {
    Unaligned c = c_;
    if (beta == 0) c.fill(NAN);
    const GemmPlan plan(context, gemm_, {.config = config});
    const GemmScaling scaling{alpha, beta, biased ? std::span<const float>(bias_) : std::span<const float>()};
    if (gemm_.b == MatrixForm::packed) {
      plan.run(a_, PackedMatrix(context, b_, gemm_.n, gemm_.k, MatrixForm::transposed, gemm_.ldb), c, scaling);
    } else {
      plan.run(a_, b_, c, scaling);
    }
    int64_t wrong = 0;
    for (int64_t place = 0; place < c.size(); ++place) {
      if (std::isnan(c_[place])) {
        wrong += std::isnan(c[place]) ? 0 : 1;
        continue;
      }
      const int64_t within = place % *gemm_.stride_c;
      const auto [dot, magnitude] = reference(place / *gemm_.stride_c, within / gemm_.ldc, within % gemm_.ldc);
      const double bias = biased ? bias_[within % gemm_.ldc] : 0;
      const double bound =
          (gemm_.k + 2) * 0x1p-23 * (std::abs(alpha) * magnitude + std::abs(beta * c_[place]) + std::abs(bias));
      wrong += std::abs(c[place] - (alpha * dot + 1.0 * beta * c_[place] + bias)) <= bound ? 0 : 1;
    }
    return wrong;
  }

 private:
  std::pair<double, double> reference(int64_t product, int64_t i, int64_t j) const {
    const float* a = std::span<const float>(a_).data() + product * *gemm_.stride_a;
    const float* b = std::span<const float>(b_).data() + product * *gemm_.stride_b;
    double dot = 0;
    double magnitude = 0;
    for (int64_t k = 0; k < gemm_.k; ++k) {
      const double term = 1.0 * a[gemm_.a == MatrixForm::plain ? i * gemm_.lda + k : k * gemm_.lda + i] *
                          b[gemm_.b == MatrixForm::plain ? k * gemm_.ldb + j : j * gemm_.ldb + k];
      dot += term;
      magnitude += term < 0 ? -term : term;
    }
    return {dot, magnitude};
  }

  GemmDescription gemm_;
  Unaligned a_, b_, c_, bias_;
};

MatrixForm b_form_for(TileKind kind) {
  return kind == TileKind::direct ? MatrixForm::plain
         : kind == TileKind::dot  ? MatrixForm::transposed
                                  : MatrixForm::packed;
}

}  // namespace

TEST_SUITE("gemm") {
  TEST_CASE("every compiled tile is right, at each of its heights and at the widths of its edges") {
    for (const Context& context : context_per_isa()) {
      for (const Microkernel& tile : microkernels(kernel_isa(context))) {
        const int64_t vector = tile.nr / tile.nv;
        for (int64_t m = 1; m <= tile.mr; ++m) {
          for (int64_t n = vector; n <= tile.nr; n += vector) {
            INFO(tile.name, " m=", m, " n=", n);
            const GappedProduct product({.m = m, .n = n + m % 2, .k = 19, .b = b_form_for(tile.kind)}, 1);
            CHECK(product.wrong_elements(context, {{"microkernel", tile.name}}, -0.5F, 2, true) == 0);
            if (tile.kind != TileKind::panels || m > 8) continue;
            CHECK(product.wrong_elements(context, {{"microkernel", tile.name}, {"prefetch", "l1"}}, 1, 0, false) == 0);
          }
        }
      }
    }
  }

  TEST_CASE("seeded random calls keep the sgemm contract under random configs") {
    for (const Context& context : context_per_isa()) {
      std::mt19937 random(7);
      const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
      for (int call = 0; call < 150; ++call) {
        const auto& tiles = microkernels(kernel_isa(context));
        const Microkernel& tile = tiles[random() % tiles.size()];
        GemmDescription gemm{.m = up_to(33),
                             .n = up_to(150),
                             .k = up_to(60),
                             .b = b_form_for(tile.kind),
                             .batch = call % 5 == 0 ? up_to(4) : 1};
        if (tile.kind != TileKind::dot) gemm.a = static_cast<MatrixForm>(random() % 2);
        if (tile.kind == TileKind::panels) gemm.b = static_cast<MatrixForm>(random() % 3);
        const Config config{{"microkernel", tile.name}, {"mc", up_to(30)},
                            {"nc", up_to(160)},         {"kc", 8 * up_to(6)},
                            {"threads", up_to(3)},      {"split", std::array{"m", "n", "mn", "m2"}[random() % 4]}};
        INFO(to_string(kernel_isa(context)), " call ", call, " ", to_string(config));
        CHECK(GappedProduct(gemm, up_to(4) - 1)
                  .wrong_elements(context, config, call % 2 == 0 ? 1 : 1.5F, std::array{0.0F, 1.0F, -0.25F}[call % 3],
                                  call % 4 == 0) == 0);
      }
    }
  }

  TEST_CASE("with alpha or k at zero only C is scaled, and empty products do nothing") {
    const Context& context = context_per_isa().back();
    const std::vector<float> poison(6, NAN);
    std::vector<float> c{1, 2, 3, 4};
    GemmPlan(context, {.m = 2, .n = 2, .k = 3}).run(poison, poison, c, {.alpha = 0, .beta = 2});
    CHECK(c == std::vector<float>{2, 4, 6, 8});
    c.assign(4, NAN);
    const GemmPlan no_depth(context, {.m = 2, .n = 2, .k = 0, .b = MatrixForm::packed});
    no_depth.run({}, PackedMatrix(context, {}, 2, 0, MatrixForm::plain), c, {.bias = std::vector<float>{5, 6}});
    CHECK(c == std::vector<float>{5, 6, 5, 6});
    GemmPlan(context, {.m = 0, .n = 2, .k = 3}).run({}, poison, c);
    CHECK(c == std::vector<float>{5, 6, 5, 6});
  }

  TEST_CASE("a batch may share an operand, and write its outputs side by side") {
    const std::vector<float> a{1, 2};
    const std::vector<float> b{3, 4};
    std::vector<float> c(4);
    GemmPlan(context_per_isa().back(), {.m = 2, .n = 1, .k = 1, .ldc = 2, .batch = 2, .stride_a = 0, .stride_c = 1})
        .run(a, b, c);
    CHECK(c == std::vector<float>{3, 4, 6, 8});
  }

  TEST_CASE("one plan and one packed matrix serve several threads, with the same bits on every run") {
    const Context& context = context_per_isa().back();
    const Unaligned a(20 * 70, 1);
    const PackedMatrix b(context, Unaligned(300 * 70, 2), 300, 70, MatrixForm::plain);
    const GemmPlan plan(context, {.m = 20, .n = 300, .k = 70, .b = MatrixForm::packed},
                        {.config = {{"threads", 2}, {"nc", 32}}});
    std::vector<Unaligned> outputs(4, Unaligned(20 * 300, 3));
    std::vector<std::thread> callers;
    callers.reserve(outputs.size());
    for (Unaligned& output : outputs) callers.emplace_back([&] { plan.run(a, b, output); });
    for (std::thread& caller : callers) caller.join();
    for (const Unaligned& output : outputs) CHECK(output.same_bits(outputs.front()));
  }

  TEST_CASE("bad arguments are refused by name") {
    const Context& context = context_per_isa().back();
    std::vector<float> a(6);
    std::vector<float> c(4);
    const GemmPlan plan(context, {.m = 2, .n = 2, .k = 3});
    const GemmPlan packed_plan(context, {.m = 2, .n = 2, .k = 3, .b = MatrixForm::packed});
    CHECK_REJECTS(GemmPlan(context, {.m = -1, .n = 2, .k = 3}), "at least 0");
    CHECK_REJECTS(GemmPlan(context, {.m = INT64_MAX, .n = 2, .k = 3}), "too large");
    CHECK_REJECTS(GemmPlan(context, {.m = 2, .n = 2, .k = 3, .lda = 2}), "lda must be 0 or at least 3");
    CHECK_REJECTS(GemmPlan(context, {.m = 2, .n = 2, .k = 3, .a = MatrixForm::packed}), "attribute a");
    CHECK_REJECTS(GemmPlan(context, {.m = 2, .n = 2, .k = 3, .batch = 2, .stride_c = 3}), "overlap");
    CHECK_REJECTS(GemmPlan(context, {.m = 2, .n = 2, .k = 3}, {.config = {{"microkernel", "dot_1x8"}}}),
                  "microkernel must be one of");
    CHECK_REJECTS(plan.run(c, a, c), "a must have at least 6");
    CHECK_REJECTS(plan.run(a, a, a), "overlap");
    CHECK_REJECTS(plan.run(a, a, c, {.bias = a}), "bias must have n=2");
    CHECK_REJECTS(packed_plan.run(a, a, c), "PackedMatrix");
    CHECK_REJECTS(packed_plan.run(a, PackedMatrix(context, a, 3, 2, MatrixForm::plain), c), "has n=3,k=2");
    CHECK_REJECTS(packed_plan.run(a, PackedMatrix(context_per_isa().front(), a, 2, 3, MatrixForm::plain), c),
                  "packed for portable");
  }
}

}  // namespace tftune::test
