#include <random>

#include "ops/delta_net/tune/reference.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

/// Arrays of exactly the sizes that a call needs, which start off a vector's alignment.
class DeltaCase {
 public:
  DeltaCase(const DeltaNetDescription& sizes, int64_t kept, int64_t gap) {
    const auto [tokens, heads, key_heads, head, sequences] = sizes;
    const int64_t rows = sequences * tokens, keys = key_heads * head, values = heads * head;
    const float key = std::sqrt(3.0F / head);
    arrays = {.q = make(rows * (keys + gap) - gap, -1, 1),
              .k = make(rows * (keys + 2 * gap) - 2 * gap, -key, key),
              .v = make(rows * (values + gap) - gap, -1, 1),
              .gate = make(rows * heads, -0.3F, 0),
              .beta = make(rows * heads, 0, 1),
              .state = make(sequences * values * head, -1, 1),
              .y = make(rows * values, unwritten, unwritten),
              .states = make(kept * sequences * values * head, unwritten, unwritten),
              .q_stride = keys + gap,
              .k_stride = keys + 2 * gap,
              .v_stride = values + gap};
  }

  static constexpr float unwritten = 77;
  DeltaNetArrays arrays;

 private:
  std::span<float> make(int64_t count, float low, float high) {
    std::vector<float>& floats = storage_.emplace_back(count + 1);
    for (float& one : floats) one = low + (high - low) * static_cast<float>(random_()) * 0x1p-32F;
    return std::span(floats).subspan(1);
  }

  std::mt19937 random_;
  std::vector<std::vector<float>> storage_;
};

}  // namespace

TEST_SUITE("delta_net") {
  TEST_CASE("any shape and strides are right on every ISA, with the same bits on any threads") {
    for (int64_t number = 0; number < 12; ++number) {
      const DeltaNetDescription sizes{.tokens = std::array{1, 2, 7, 37}[number % 4],
                                      .heads = 2 + 4 * (number % 2),
                                      .key_heads = 1 + number / 2 % 2,
                                      .head = std::array{32, 96, 128}[number % 3],
                                      .sequences = 1 + number / 6};
      const int64_t kept = 1 + number % 5, gap = number % 3 == 1 ? 0 : 5;
      for (const Context& context : context_per_isa()) {
        INFO(number, " ", to_string(kernel_isa(context)));
        const DeltaCase one(sizes, kept, gap), other(sizes, kept, gap);
        DeltaNetPlan(context, sizes, {.config = {{"threads", 1}}}).run(one.arrays);
        DeltaNetPlan(context, sizes, {.config = {{"threads", 3}}}).run(other.arrays);
        std::optional<std::string> fault;
        for (int64_t row = 0; !fault && row < sizes.sequences * sizes.heads * sizes.head; ++row)
          fault = check_delta_row(sizes, one.arrays, row);
        CHECK(fault.value_or("") == "");
        CHECK(std::ranges::equal(one.arrays.y, other.arrays.y));
        CHECK(std::ranges::equal(one.arrays.states, other.arrays.states));
        CHECK(std::ranges::count(one.arrays.states, DeltaCase::unwritten) ==
              std::max<int64_t>(kept - sizes.tokens, 0) * std::ssize(one.arrays.state));
      }
    }
  }

  TEST_CASE("bad sizes and arrays are refused by name, and nothing is written") {
    const Context& context = context_per_isa().back();
    const auto planning = [&](const DeltaNetDescription& sizes) {
      return error_of([&] { DeltaNetPlan(context, sizes); });
    };
    CHECK_HAS(planning({0, 2, 1, 32}), "tokens");
    CHECK_HAS(planning({1, 3, 2, 32}), "key_heads");
    CHECK_HAS(planning({1, 2, 0, 48}), "multiple of 32");
    CHECK_HAS(planning({int64_t{1} << 40, 2, 0, 1024}), "too large");

    const auto refusal = [&](const auto& spoil) {
      const DeltaCase one({3, 2, 1, 32}, 1, 0);
      DeltaNetArrays arrays = one.arrays;
      spoil(arrays);
      std::string error = error_of([&] { DeltaNetPlan(context, {3, 2, 1, 32}).run(arrays); });
      CHECK(std::ranges::count(one.arrays.y, DeltaCase::unwritten) == std::ssize(one.arrays.y));
      return error;
    };
    CHECK_HAS(refusal([](auto& a) { a.k = a.k.subspan(1); }), " k ");
    CHECK_HAS(refusal([](auto& a) { a.beta = {}; }), "beta");
    CHECK_HAS(refusal([](auto& a) { a.q_stride = 31; }), "stride of q");
    CHECK_HAS(refusal([](auto& a) { a.v_stride = INT64_MAX; }), " v ");
    CHECK_HAS(refusal([](auto& a) { a.states = a.states.subspan(1); }), "states");
    CHECK_HAS(refusal([](auto& a) { a.state = a.states; }), "overlaps");
  }
}

}  // namespace tftune::test
