#include "support/matmul.hpp"

#include <sys/mman.h>

#include <barrier>
#include <thread>

#include "machine/cpu.hpp"
#include "ops/matmul/op.hpp"
#include "ops/matmul/tune/reference.hpp"
#include "support/arrays.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::test {
namespace {

/// Exact in bf16, so that no tile's rounding to that type changes them.
Unaligned bf16_values(int64_t size, uint32_t seed) {
  Unaligned values(size, seed);
  for (int64_t at = 0; at < size; ++at) values[at] = bf16_to_float(float_to_bf16(values[at]));
  return values;
}

/// A read-only copy that ends `gap` bytes before memory that cannot be read.
std::shared_ptr<const std::byte> guarded(std::span<const std::byte> bytes, size_t gap) {
  constexpr size_t page = 65536;
  const size_t readable = round_up(std::ssize(bytes) + 1, page);
  auto* const base = static_cast<std::byte*>(
      mmap(nullptr, readable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(base != MAP_FAILED);
  std::byte* const copy = base + readable - gap - bytes.size();
  std::ranges::copy(bytes, copy);
  REQUIRE(mprotect(base, readable, PROT_READ) + mprotect(base + readable, page, PROT_NONE) == 0);
  return {copy, [=](const std::byte* /*copy*/) { munmap(base, readable + page); }};
}

/// One product in fp32, without gaps between rows.
struct MatmulCase {
  MatmulCase(const Format& weight_format, int64_t m, int64_t n, int64_t k, int64_t experts = 1, bool in_place = false)
      : format(weight_format),
        description{.weights = {std::string(format.name), n, k, experts, in_place}, .m = m},
        blocks(random_blocks(format, experts * n, k)),
        x(bf16_values(m * k, m)),
        bias(experts * n, 5) {}

  Weights pack(const Context& context) const {
    // Every other copy is at an odd address, since a caller's bytes need no alignment.
    held.push_back(guarded(blocks, held.size() % 2));
    return {context, {held.back().get(), blocks.size()}, description.weights};
  }

  Unaligned poisoned_y() const {
    Unaligned y(description.m * std::max<int64_t>(description.experts_used, 1) * description.weights.n, 1);
    y.fill(NAN);
    return y;
  }

  MatmulArrays arrays(Unaligned& y) const { return {std::span<const float>(x), std::span<float>(y), bias, routes}; }

  Unaligned run(const Context& context, const Config& config = {}) const {
    Unaligned y = poisoned_y();
    const MatmulPlan plan(context, description, {.config = config});
    plan.run(pack(context), arrays(y));
    if (std::exchange(in_bf16, rounds_to_bf16(format, description.weights.in_place, plan.choice().config)) != in_bf16)
      expected.clear();
    return y;
  }

  int64_t wrong_elements(const Unaligned& y) const {
    const auto& [name, n, k, experts, in_place] = description.weights;
    if (expected.empty()) {
      for (int64_t place = 0; place < y.size(); ++place) {
        const int64_t row = place / n;
        const int64_t w_row = (routes.empty() ? 0 : routes[row]) * n + place % n;
        const int64_t x_row = routes.empty() || description.x_per_route ? row : row / description.experts_used;
        const auto reference = [&, k = k](bool as_bf16) {
          return reference_sum(format, std::span<const float>(x).subspan(x_row * k, k),
                               blocks.data() + stored_bytes(format, w_row * k), as_bf16);
        };
        expected.push_back(w_row < 0 ? ExpectedSum{0, 0} : reference(in_bf16));
        if (w_row < 0) continue;
        // A crowded expert may run on AMX, whatever the plan's config.
        if (in_place && !routes.empty() && std::ranges::count(routes, routes[row]) >= 16) {
          const ExpectedSum other = reference(!in_bf16);
          expected.back().tolerance += std::abs(other.sum - expected.back().sum) + other.tolerance;
        }
        expected.back().sum += bias[w_row];
        expected.back().tolerance += std::abs(bias[w_row]) * 0x1p-20;
      }
    }
    int64_t wrong = 0;
    for (int64_t at = 0; at < y.size(); ++at)
      wrong += std::abs(y[at] - expected[at].sum) <= expected[at].tolerance ? 0 : 1;
    return wrong;
  }

  const Format& format;
  MatmulDescription description;
  std::vector<std::byte> blocks;
  Unaligned x, bias;
  std::vector<int32_t> routes;
  mutable std::vector<std::shared_ptr<const std::byte>> held;  ///< For weights in place.
  mutable bool in_bf16 = false;                                ///< Of the last run.
  mutable std::vector<ExpectedSum> expected;
};

/// Each tile of one tier, with each of its methods.
using Tiles = std::vector<Config>;

void check_sizes_and_blocks(const Context& context, const Format& format, bool in_place, const Tiles& tiles) {
  std::mt19937 random(7);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  const int64_t block = std::max<int64_t>(format.block_weights, 13);
  // Together these have every height of tile, a padded and a loose last panel, and enough rows to unpack for.
  // In place, they have whole chunks, a part of one, and both.
  for (const auto& [m, n, blocks] :
       {std::array<int64_t, 3>{1, 161, 2}, {2, 1, 3}, {3, 33, 1}, {11, 15, 2}, {23, 17, 2}, {69, 5, 9}}) {
    if (m > 32 && !text_knob(tiles[0], "microkernel").starts_with("amx")) continue;
    const MatmulCase one(format, m, n, blocks * block + (in_place && n % 16 == 1 && block < 256 ? 256 : 0), 1,
                         in_place);
    for (Config config : tiles) {
      INFO("m=", one.description.m, " ", to_string(config));
      CHECK(one.wrong_elements(one.run(context, config)) == 0);
      config.insert({{"mc", up_to(std::max<int64_t>(m, 24))},
                     {"nc", up_to(70)},
                     {"kc", k_granule(format, in_place) * up_to(2)},
                     {"k_parts", up_to(3)},
                     {"threads", 1},
                     {"split", std::array{"m", "n", "mn"}[random() % 3]}});
      INFO(to_string(config));
      const Unaligned alone = one.run(context, config);
      CHECK(one.wrong_elements(alone) == 0);
      config["threads"] = 1 + up_to(2);
      CHECK(one.run(context, config).same_bits(alone));
    }
  }
}

void check_against_ggml(const Context& context, const Format& format, bool in_place, const Tiles& tiles) {
  const Golden golden(format);
  const int64_t row_bytes = stored_bytes(format, Golden::k);
  std::vector<std::byte> blocks;
  for (int64_t at = 0; at < Golden::n * Golden::depth; at += Golden::k)
    std::copy_n(&golden.blocks[at / Golden::depth * row_bytes], row_bytes, std::back_inserter(blocks));
  const std::vector<float> w = decoded(format, blocks);
  const MatmulDescription description{{std::string(format.name), Golden::n, Golden::depth, 1, in_place}, Golden::m};
  const Weights packed(context, blocks, description.weights);
  for (const bool outliers : {false, true}) {
    static const std::array inputs{gaussian(Golden::m * Golden::depth, 2), gaussian(Golden::m * Golden::depth, 3, 97)};
    const std::vector<float>& x = inputs[outliers ? 1 : 0];
    std::vector<double> exact(Golden::m * Golden::n);
    for (int64_t place = 0; place < std::ssize(exact); ++place) {
      for (int64_t at = 0; at < Golden::depth; ++at)
        exact[place] += double{x[place / Golden::n * Golden::depth + at]} * w[place % Golden::n * Golden::depth + at];
    }
    for (const Config& config : tiles) {
      INFO(to_string(config));
      std::vector<float> y(exact.size(), NAN);
      MatmulPlan(context, description, {.config = config}).run(packed, {x, y});
      CHECK(rms_difference(y, exact) <=
            1.1 * golden.facts[outliers ? "outlier_error" : "gaussian_error"].get<double>());
    }
  }
}

/// Rows of W whose bytes are all the same have the largest codes, sub-scales and minima, or are zero. They meet rows of
/// X that are constant, and so give the largest integer sums, or are tiny, huge or zero.
void check_extremes(const Context& context, const Format& format, bool in_place, const Tiles& tiles) {
  constexpr int64_t k = 256;
  // As scales these are zero, subnormal, the largest of either sign, and small.
  constexpr std::array<std::array<uint8_t, 2>, 8> patterns{
      {{0, 0}, {1, 0}, {0xFF, 0x7B}, {0xFF, 0xFB}, {0x80, 0x80}, {0x7F, 0x77}, {0x88, 0x08}, {0xAA, 0x2A}}};
  MatmulCase one(format, 16, std::ssize(patterns), k, 1, in_place);
  const int64_t row_bytes = stored_bytes(format, k);
  for (int64_t at = 0; at < std::ssize(one.blocks); ++at) {
    one.blocks[at] = std::byte{patterns[at / row_bytes][at % format.block_bytes % 2]};
    if (format.name == "iq1_m" && at % 56 == 55) one.blocks[at] &= std::byte{0xBF};  // Else its scale is NaN.
    // Larger exponents than 2^35 would overflow any sum.
    if (format.encoding.exponent && at % format.block_bytes == 0) one.blocks[at] &= std::byte{0x9F};
    if (format.encoding.floats() && format.name != "f16" && at % 2 == 1)
      one.blocks[at] = (one.blocks[at] & std::byte{0x8F}) | std::byte{0x30};
  }
  for (int64_t at = 0; at < k; ++at) {
    one.x[at] = 1;
    one.x[k + at] = -1;
    one.x[2 * k + at] *= 0x1p-50F;
    one.x[3 * k + at] *= 0x1p50F;
    one.x[4 * k + at] = 0;
    one.x[5 * k + at] *= at == 40 ? 0x1p14F : 1;
  }
  const MatmulCase plain(format, 16, 3, k, 1, in_place);
  MatmulCase spoiled = plain;
  spoiled.x[k + 200] = NAN;
  spoiled.x[2 * k] = -INFINITY;
  for (const Config& config : tiles) {
    INFO(to_string(config));
    CHECK(one.wrong_elements(one.run(context, config)) == 0);
    const Unaligned y = spoiled.run(context, config);
    CHECK(plain.wrong_elements(plain.run(context, config)) == 0);
    CHECK(plain.wrong_elements(y) == 6);
    for (int64_t column = 0; column < 3; ++column) CHECK((std::isnan(y[3 + column]) && !std::isfinite(y[6 + column])));
  }
}

/// `prefix` is that of the tier's names, and empty for the plain tier.
void check_tier(const Context& context, const std::string& prefix) {
  int64_t checked = 0;
  for (size_t index = 0; index < 2 * all_formats.size(); ++index) {
    const Format& format = all_formats[index / 2];
    const bool in_place = index % 2 == 1;
    if (!in_place && !format.packs) continue;
    INFO(to_string(kernel_isa(context)), " ", format.name, " ", std::string(in_place ? "in place" : "packed"));
    Tiles tiles;
    for (const MatmulMicrokernel& tile : matmul_microkernels(context.cpu(), format, in_place)) {
      if (tile.name.substr(0, tile.name.rfind('_') + 1) != prefix) continue;
      tiles.push_back({{"microkernel", tile.name}});
      if (format.family == &sign_family) continue;
      tiles.back()["method"] = "direct";
      if (tile.mr > 1) tiles.push_back({{"microkernel", tile.name}, {"method", "unpack"}});
    }
    if (tiles.empty()) continue;
    check_sizes_and_blocks(context, format, in_place, tiles);
    check_against_ggml(context, format, in_place, tiles);
    check_extremes(context, format, in_place, tiles);
    checked += std::ssize(tiles);
  }
  CHECK(checked > 0);
}

bool runs_tier(Isa isa, const char* extension) {
  return can_run(isa) && has_extension({.isa = detect_extensions()}, extension);
}

MatmulCase routed_case(const Format& format, bool x_per_route, bool in_place = false) {
  MatmulCase one(format, 60, 19, std::max<int64_t>(format.block_weights, 9), 6, in_place);
  one.description.m = 20;
  one.description.experts_used = 3;
  one.description.x_per_route = x_per_route;
  // Expert 2 gets most routes, some tokens name it twice, and expert 5 gets none.
  for (int route = 0; route < 60; ++route) one.routes.push_back(route % 5 < 3 ? 2 : route % 6 - 1);
  return one;
}

/// Each of 64 experts is expected to get 3 rows.
MatmulCase uneven_case(const Format& format) {
  MatmulCase one(format, 192, 19, 256, 64, true);
  one.description.m = 64;
  one.description.experts_used = 3;
  for (int expert = -1; const int rows : {2, 11, 15, 16, 17, 31, 32, 33, 35})
    one.routes.insert(one.routes.end(), rows, expert++);
  std::ranges::shuffle(one.routes, std::mt19937(3));
  return one;
}

}  // namespace

TEST_SUITE("matmul") {
  TEST_CASE("every format is right and as accurate as ggml, on each ISA that this CPU has") {
    for (const Context& context : context_per_isa()) check_tier(context, "");
  }

  TEST_CASE("needs AVX VNNI: its tiles" * needs(runs_tier(Isa::avx2, "avx_vnni"))) {
    check_tier(context_for(Isa::avx2), "vnni_");
  }

  TEST_CASE("needs AVX-512 VNNI: its tiles" * needs(runs_tier(Isa::avx512, "avx512_vnni"))) {
    check_tier(context_for(Isa::avx512), "vnni_");
  }

  TEST_CASE("needs AVX-512 BF16: its tiles" * needs(runs_tier(Isa::avx512, "avx512_bf16"))) {
    check_tier(context_for(Isa::avx512), "bf16_");
  }

  TEST_CASE("needs AMX: its tiles" * needs(runs_tier(Isa::avx512, "amx_tile"))) {
    check_tier(context_for(Isa::avx512), "amx_bf16_");
    check_tier(context_for(Isa::avx512), "amx_int8_");
  }

  TEST_CASE("needs NEON dotprod: its tiles" * needs(runs_tier(Isa::neon, "asimddp"))) {
    check_tier(context_for(Isa::neon), "dot_");
  }

  TEST_CASE("needs NEON i8mm: its tiles" * needs(runs_tier(Isa::neon, "i8mm"))) {
    check_tier(context_for(Isa::neon), "i8mm_");
  }

  TEST_CASE("bf16 arrays with gaps between their rows give the fp32 result, rounded, and the gaps stay") {
    const Context& context = context_per_isa().back();
    for (const Format* format : {&formats::q8_0, &formats::bf16, &formats::q1_0}) {
      constexpr int64_t m = 5, n = 21;
      const int64_t k = format->block_weights == 1 ? 301 : 384;
      const MatmulCase one(*format, m, n, k);
      const Unaligned expected = one.run(context);
      std::vector<uint16_t> x((m - 1) * (k + 3) + k, 0xFFFF), y((m - 1) * (n + 2) + n, 7);
      for (int64_t at = 0; at < m * k; ++at) x[at / k * (k + 3) + at % k] = float_to_bf16(one.x[at]);
      MatmulPlan(context, {one.description.weights, m, FloatType::bf16, FloatType::bf16, k + 3, n + 2})
          .run(one.pack(context), {x, y, one.bias});
      for (int64_t at = 0; at < std::ssize(y); ++at)
        CHECK(y[at] == (at % (n + 2) < n ? float_to_bf16(expected[at / (n + 2) * n + at % (n + 2)]) : 7));
    }
  }

  TEST_CASE("each route of a mixture gets its expert's product, however uneven the routes") {
    for (const Format& format : all_formats) {
      for (const int variant : {0, 1, 2, 3}) {
        INFO(format.name, " ", variant);
        const MatmulCase one = routed_case(format, variant % 2 == 1, variant >= 2);
        const Unaligned y = one.run(context_per_isa().back(), {{"threads", 1}});
        CHECK(one.wrong_elements(y) == 0);
        CHECK(one.run(context_per_isa().back(), {{"threads", 3}, {"nc", 16}}).same_bits(y));
      }
    }
    // One expert gets far more rows than expected, and so several segments.
    MatmulCase crowded(formats::q8_0, 40, 3, 32, 64);
    crowded.description.experts_used = 1;
    crowded.routes.assign(40, 63);
    CHECK(crowded.wrong_elements(crowded.run(context_per_isa().back())) == 0);
  }

  TEST_CASE("experts in place are right on both sides of the rows from which they take tiles") {
    for (const Context& context : context_per_isa()) {
      for (const Format* format : {&formats::q4_k, &formats::q8_0, &formats::f16}) {
        INFO(format->name, " ", to_string(kernel_isa(context)));
        const MatmulCase one = uneven_case(*format);
        const Unaligned y = one.run(context, {{"threads", 1}});
        CHECK(one.wrong_elements(y) == 0);
        CHECK(one.run(context, {{"threads", 3}}).same_bits(y));
      }
    }
  }

  TEST_CASE("any number of lent threads give the plan's own bits") {
    const Context& context = context_per_isa().back();
    for (const MatmulCase& one : {MatmulCase(formats::q4_0, 3, 70, 128), routed_case(formats::q8_0, false),
                                  MatmulCase(formats::q3_k, 2, 70, 512, 1, true),
                                  routed_case(formats::q5_1, true, true), uneven_case(formats::q4_k)}) {
      const Config config{{"threads", 3}, {"nc", 16}, {"k_parts", 2}};
      const MatmulPlan plan(context, one.description, {.config = config});
      const Weights w = one.pack(context);
      std::vector<std::byte> scratch(plan.scratch_bytes() + 1, std::byte{0xFF});
      for (const int count : {1, 2, 5}) {
        Unaligned y = one.poisoned_y();
        std::barrier meeting(count);
        std::vector<std::jthread> team;
        team.reserve(count);
        for (int index = 0; index < count; ++index) {
          team.emplace_back([&, index] {
            plan.run(w, one.arrays(y),
                     {index, count, std::span(scratch).subspan(1), [&] { meeting.arrive_and_wait(); }});
          });
        }
        team.clear();
        CHECK(y.same_bits(one.run(context, config)));
      }
    }
  }

  TEST_CASE("packed weights take at most 1.1 times their bytes, and can lie in the caller's memory") {
    for (const Context& context : context_per_isa()) {
      for (const Format& format : all_formats) {
        for (int64_t n = 1; n < 720; n += 37)
          CHECK(10 * Weights::packed_bytes(context, {std::string(format.name), n, 256}) <=
                11 * stored_bytes(format, n * 256));
      }
    }
    const Context& context = context_per_isa().back();
    const MatmulCase one(formats::q6_k, 2, 18, 256);
    const Buffer memory(Weights::packed_bytes(context, one.description.weights));
    const std::span storage(memory.as<std::byte>(), memory.bytes());
    const Weights w(context, one.blocks, one.description.weights, storage);
    Unaligned y = one.poisoned_y();
    MatmulPlan::cached(context, one.description).run(w, one.arrays(y));
    CHECK(one.wrong_elements(y) == 0);
    std::ranges::fill(storage, std::byte{});
    MatmulPlan::cached(context, one.description).run(w, one.arrays(y));
    CHECK(y[1] == one.bias[1]);
    CHECK_REJECTS(Weights(context, one.blocks, one.description.weights, storage.first(64)),
                  "storage must have at least");
  }

  TEST_CASE("weights in place are the caller's own bytes, and have their own plans and entries") {
    const Context& context = context_per_isa().back();
    MatmulCase one(formats::q6_k, 2, 18, 256, 1, true);
    const Weights w(context, one.blocks, one.description.weights);
    CHECK(Weights::packed_bytes(context, w.description()) == 0);
    const MatmulPlan plan = MatmulPlan::cached(context, one.description);
    CHECK(plan.choice().problem.attributes.at("storage") == "in_place");
    std::vector<std::byte> copy(one.blocks.size());
    w.unpack(copy);
    CHECK(copy == one.blocks);
    std::ranges::fill(one.blocks, std::byte{});
    Unaligned y = one.poisoned_y();
    plan.run(w, one.arrays(y));
    CHECK(y[1] == one.bias[1]);

    CHECK_REJECTS(Weights(context, one.blocks, w.description(), copy), "in place take no storage");
    CHECK_REJECTS(plan.run(w, {std::span<const float>(one.x), std::span(one.blocks)}), "must not overlap the weights");
    one.description.weights.in_place = false;
    CHECK_REJECTS(MatmulPlan::cached(context, one.description).run(w, one.arrays(y)), "the plan is for packed weights");
    // A format without a packed form has one problem for both.
    CHECK(MatmulPlan(context, {{"q3_k", 8, 256}, 1}).choice().problem ==
          MatmulPlan(context, {{"q3_k", 8, 256, 1, true}, 1}).choice().problem);
  }

  TEST_CASE("unpacking gives back every bit, whatever the bits are") {
    std::minstd_rand random(1);
    for (const Context& context : context_per_isa()) {
      for (const Format& format : all_formats) {
        for (const int64_t n : {3, 63, 70}) {
          INFO(format.name, " ", n);
          const int64_t k = format.block_weights * (format.block_weights == 1 ? 45 : 2);
          std::vector<std::byte> blocks(weights_bytes(format.name, 2 * n * k));
          std::ranges::generate(blocks, [&] { return static_cast<std::byte>(random() >> 8); });
          const Weights weights(context, blocks, {std::string(format.name), n, k, 2});
          std::vector<std::byte> unpacked(blocks.size(), std::byte{0xFF});
          weights.unpack(unpacked);
          CHECK(unpacked == blocks);
          CHECK_REJECTS(weights.unpack(std::span(unpacked).subspan(1)), "bytes as");
        }
      }
    }
  }

  TEST_CASE("an entry serves neither another format nor the other type of activations") {
    const Problem tuned{.op = "matmul",
                        .shape = {{"m", {8}}, {"n", {64}}, {"k", {512}}},
                        .attributes = {{"weights", "q8_0"}},
                        .threads = 1,
                        .cache = CacheState::cold};
    const Context context({.profile_text = dump(profile_json({marked_entry(tuned, 96)})), .threads = 1});
    const auto kc_of = [&](const char* format, FloatType x) {
      return int_knob(MatmulPlan(context, {{format, 64, 512}, 8, x}).choice().config, "kc");
    };
    CHECK(kc_of("q8_0", FloatType::f32) == 96);
    CHECK(kc_of("Q8_0", FloatType::bf16) != 96);
    CHECK(kc_of("q4_0", FloatType::f32) != 96);
  }

  TEST_CASE("an entry serves a nearby shape, whichever knobs its format has") {
    for (const WeightFormat& format : weight_formats()) {
      const std::string name(format.name);
      const Problem tuned{.shape = {{"m", {8}}, {"n", {64}}, {"k", {1024}}},
                          .attributes = {{"weights", name}},
                          .threads = 1,
                          .cache = CacheState::cold};
      const Context context({.profile_text = dump(profile_json(
                                 {reaching(marked_entry(require_op("matmul").canonical(tuned), 512), 8, 9)})),
                             .threads = 1});
      const Choice choice = MatmulPlan(context, {{name, 64, 1024}, 9}).choice();
      CHECK(choice.source == Source::nearest);
    }
  }

  TEST_CASE("a tile's peak is known on any machine, and an unknown tile has the plain tiles' peak") {
    const auto peak = [](const char* format, const Config& config) {
      const Problem problem{
          .shape = {{"m", {8}}, {"n", {64}}, {"k", {256}}}, .attributes = {{"weights", format}}, .threads = 1};
      return require_tunable("matmul").peak_over_fma(require_op("matmul").canonical(problem), config);
    };
    CHECK(peak("tq2_0", {{"microkernel", "amx_int8_32x32"}}) == 32);
    CHECK(peak("q1_0", {{"microkernel", "amx_bf16_32x32"}}) == 16);
    CHECK(peak("bf16", {{"microkernel", "bf16_8x32"}}) == 2);
    CHECK(peak("f16", {{"microkernel", "8x32"}}) == 1);
    for (const Config& config :
         {Config{{"microkernel", "i8mm_4x16"}}, Config{{"microkernel", "new"}}, Config{{"microkernel", 3}}, Config{}})
      CHECK(peak("q4_k", config) == 4);
  }

  TEST_CASE("the defaults follow a CPU's vendor and family") {
    const auto tile = [](const char* identity, const char* format) {
      Machine machine{.cpu = {.microarchitecture = identity, .isa = required_extensions(Isa::avx512)}};
      machine.cpu.isa.emplace_back("avx512_bf16");
      complete(machine.cpu);
      const Problem problem{
          .shape = {{"m", {1}}, {"n", {64}}, {"k", {256}}}, .attributes = {{"weights", format}}, .threads = 1};
      const Op& op = require_op("matmul");
      return text_knob(op.default_config(machine, op.canonical(problem)), "microkernel");
    };
    CHECK(tile("AuthenticAMD-25-17", "q4_k") == "1x16");
    CHECK(tile("AuthenticAMD-26-2", "q4_k") == "1x64");
    CHECK(tile("", "q4_k") == "1x64");
    CHECK(tile("AuthenticAMD-25-17", "bf16") == "bf16_1x64");
    CHECK(tile("GenuineIntel-6-85", "bf16") == "1x64");
  }

  TEST_CASE("an empty product writes the bias, or nothing") {
    const Context& context = context_per_isa().back();
    const std::vector<float> none, bias{1, 2};
    std::vector<float> y(4, NAN);
    MatmulPlan(context, {{"q4_k", 2, 0}, 2}).run(Weights(context, {}, {"q4_k", 2, 0}), {none, y, bias});
    MatmulPlan(context, {{"q4_k", 2, 0}, 0}).run(Weights(context, {}, {"q4_k", 2, 0}), {none, y});
    MatmulPlan(context, {{"f16", 0, 2}, 1}).run(Weights(context, {}, {"f16", 0, 2}), {bias, y});
    CHECK(y == std::vector<float>{1, 2, 1, 2});
  }

  TEST_CASE("bad arguments are refused by name") {
    const Context& context = context_per_isa().back();
    MatmulCase one = routed_case(formats::q8_0, false);
    const Weights w = one.pack(context);
    const MatmulPlan plan(context, one.description);
    Unaligned y = one.poisoned_y();
    std::vector<float> few(5);
    CHECK_REJECTS(MatmulPlan(context, {{"q4_k", 8, 576}, 1}),
                  "k must be a multiple of 256, the size of a q4_k block; got 576");
    CHECK_REJECTS(MatmulPlan(context, {{"q4_2", 8, 32}, 1}), "no weight format 'q4_2'");
    CHECK_REJECTS(MatmulPlan(context, {{"f16", 8, 32, 4}, 1}), "need experts_used");
    CHECK_REJECTS(MatmulPlan(context, {.weights = {"f16", 8, 32}, .m = 1, .ldx = 31}),
                  "ldx must be 0 or at least k=32");
    CHECK_REJECTS(MatmulPlan(context, {{"f16", INT64_MAX, 32}, 1}), "too large");
    CHECK_REJECTS(Weights(context, one.blocks, {"q4_0", 19, 32, 6}), "takes 2052 bytes as q4_0; got 3876");
    CHECK_REJECTS(plan.run(MatmulCase(formats::q4_0, 1, 19, 32, 6).pack(context), one.arrays(y)), "as q4_0");
    CHECK_REJECTS(plan.run(w, {few, std::span<float>(y), {}, one.routes}), "x must have at least 640 elements");
    CHECK_REJECTS(plan.run(w, {std::span<const float>(one.x), few, {}, one.routes}), "y must have at least 1140");
    CHECK_REJECTS(plan.run(w, {std::span<const float>(one.x), std::span<float>(y), few, one.routes}),
                  "n=19 elements for each expert");
    CHECK_REJECTS(plan.run(w, one.arrays(y), LentThread{}), "the scratch must have at least");
    one.routes[7] = 6;
    CHECK_REJECTS(plan.run(w, one.arrays(y)), "route 7 must be from -1 to 5; got 6");
    one.routes.pop_back();
    CHECK_REJECTS(plan.run(w, one.arrays(y)), "60 routes; got 59");
  }
}

}  // namespace tftune::test
