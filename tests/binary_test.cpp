// binary on the CPU, and what its two kinds of plan share: layouts, keys and refusals.
#include "tftune/binary.hpp"

#include <cmath>

#include "ops/binary/tune/reference.hpp"
#include "problem/op.hpp"
#include "support/common.hpp"
#include "support/elementwise.hpp"

namespace tftune::test {
namespace {

void check_on_cpu(const Context& context, const BinaryCase& given, const Config& config = {}) {
  INFO(to_string(config));
  const BinaryPlan plan(context, given.description, {.config = config});
  check_binary(given, [&](Arena& arena) { plan.run(arena.operand(1), arena.operand(2), arena.operand(0)); });
}

template <class T>
T cpu_result(BinaryFunction function, DType dtype, T a, T b) {
  std::array<T, 1> out{};
  BinaryPlan(context_per_isa().back(), {function, dtype}).run(std::array{a}, std::array{b}, out);
  return out[0];
}

Problem key_of(const TensorLayout& a, const TensorLayout& b) {
  return BinaryPlan(context_per_isa().back(), {.a = a, .b = b}).choice().problem;
}

}  // namespace

TEST_SUITE("binary") {
  TEST_CASE("the edges are as documented") {
    using enum BinaryFunction;
    CHECK(cpu_result(div, DType::i32, 7, 0) == -1);
    CHECK(cpu_result(div, DType::u32, 7U, 0U) == UINT32_MAX);
    CHECK(cpu_result(div, DType::i32, -7, 2) == -3);
    CHECK(cpu_result<int64_t>(div, DType::i64, INT64_MIN, -1) == INT64_MIN);
    CHECK(cpu_result(add, DType::i32, INT32_MAX, 1) == INT32_MIN);
    CHECK(cpu_result(pow, DType::i32, 0, 0) == 1);
    CHECK(cpu_result(pow, DType::i32, 2, -1) == 0);
    CHECK(cpu_result(pow, DType::i32, -1, -3) == -1);
    CHECK(cpu_result(pow, DType::i32, -3, 3) == -27);
    CHECK(cpu_result(pow, DType::f64, -2.0, 3.0) == -8);
    CHECK(std::isnan(cpu_result(pow, DType::f32, -2.0F, 0.5F)));
    CHECK(cpu_result(prelu, DType::f32, -2.0F, 0.25F) == -0.5F);
    CHECK(cpu_result(prelu, DType::f32, 2.0F, 0.25F) == 2.0F);
    CHECK(std::isnan(cpu_result(min, DType::f32, NAN, 1.0F)));
    CHECK(std::isnan(cpu_result(max, DType::f32, 1.0F, NAN)));
  }

  TEST_CASE("the reference refuses a wrong result") {
    CHECK_HAS(binary_fault(BinaryFunction::add, DType::i32, 1, 2, 4).value_or(""), "add(1, 2) is 4, not 3");
    CHECK(binary_fault(BinaryFunction::add, DType::f32, 0x3f800000, 0x3f800000, 0x40000001));
    // Without a rounding mode, 1 + 2^-30 may round up, but no further. A maximum is not rounded.
    CHECK(binary_fault(BinaryFunction::add, DType::f32, 0x3f800000, 0x30800000, 0x3f800001));
    CHECK_FALSE(binary_fault(BinaryFunction::add, DType::f32, 0x3f800000, 0x30800000, 0x3f800001, false));
    CHECK(binary_fault(BinaryFunction::add, DType::f32, 0x3f800000, 0x30800000, 0x3f800002, false));
    CHECK(binary_fault(BinaryFunction::max, DType::f32, 0x3f800000, 0x30800000, 0x3f800001, false));
    CHECK(binary_fault(BinaryFunction::pow, DType::f32, 0x40000000, 0x3f800000, 0x40000003));
    CHECK(binary_fault(BinaryFunction::mul, DType::f64, 0, 0, UINT64_MAX));
  }

  TEST_CASE("every function and type, on each ISA that this CPU has, at the edges and on any layout") {
    std::mt19937 random(1);
    for (const Context& context : context_per_isa()) {
      for (const BinaryFunction function : all_functions) {
        for (const DType dtype : all_dtypes) {
          check_on_cpu(context, edge_case(function, dtype));
          check_on_cpu(context, random_case(random, function, dtype));
          check_on_cpu(context, random_case(random, function, dtype), {{"block", 16 << random() % 5}, {"threads", 3}});
        }
      }
    }
  }

  TEST_CASE("shapes broadcast as in NumPy, and an empty tensor needs no memory") {
    const Context& context = context_per_isa().back();
    const BinaryPlan plan(context, {.a = {{2, 1}}, .b = {{3}}});
    CHECK(plan.shape() == std::vector<int64_t>{2, 3});
    std::vector<float> out(6);
    plan.run(std::array{10.0F, 20.0F}, std::array{1.0F, 2.0F, 3.0F}, out);
    CHECK(out == std::vector<float>{11, 12, 13, 21, 22, 23});

    const BinaryPlan empty(context, {.a = {{4, 0}}, .b = {{4, 1}}});
    CHECK(empty.shape() == std::vector<int64_t>{4, 0});
    CHECK_NOTHROW(empty.run(std::span<float>(), out, std::span<float>()));
  }

  TEST_CASE("any strides reduce to a key that a user can type") {
    const auto typed = [](const std::vector<int64_t>& dims, const char* a, const char* b) {
      return require_op("binary").canonical(
          {.shape = {{"dims", dims}}, .attributes = {{"a", a}, {"b", b}}, .threads = 3});
    };
    const TensorLayout image{{8, 16, 5, 7}};
    CHECK(key_of(image, image) == typed({4480}, "contiguous", "contiguous"));
    CHECK(key_of(image, image) == require_op("binary").canonical({.shape = {{"n", {4480}}}, .threads = 3}));
    CHECK(key_of(image, {{5, 7}}) == typed({128, 35}, "contiguous", "row"));
    CHECK(key_of(image, {{16, 1, 1}}) == typed({128, 35}, "contiguous", "column"));
    CHECK(key_of({}, image) == typed({8, 560}, "scalar", "contiguous"));
    CHECK(key_of(image, {image.shape, {560, 1, 112, 16}}) == typed({8, 16, 35}, "contiguous", "transposed"));
    CHECK(key_of({{9}, {-1}}, {{9}, {3}}) == typed({9}, "strided", "strided"));
    CHECK_REJECTS(typed({64}, "contiguous", "row"), "b=row needs two or more extents");
  }

  TEST_CASE("bad descriptions are refused with the cause") {
    const Context& context = context_per_isa().back();
    const auto refusal = [&](const BinaryDescription& description) {
      return error_of([&] { static_cast<void>(BinaryPlan(context, description)); });
    };
    CHECK_HAS(refusal({.a = {{2, 3}}, .b = {{4}}}), "[2, 3] and [4] do not broadcast");
    CHECK_HAS(refusal({.a = {{2, 3}}, .out = TensorLayout{{3}}}), "[2, 3] does not broadcast to [3]");
    CHECK_HAS(refusal({.a = {std::vector<int64_t>(9, 1)}}), "a has 9 axes");
    CHECK_HAS(refusal({.b = {{-1}}}), "b must have extents from 0");
    CHECK_HAS(refusal({.a = {{2, 3}, {1}}}), "2 axes and 1 strides");
    CHECK_HAS(refusal({.a = {{3}, {INT64_MIN}}}), "spans more than 2^48");
    CHECK_HAS(refusal({.a = {{gibi, 1}}, .b = {{gibi}}}), "out is too large");
    CHECK_HAS(refusal({.out = TensorLayout{{4, 4}, {2, 1}}}), "overlap");
    CHECK_HAS(refusal({.out = TensorLayout{{4}, {0}}}), "overlap");
    CHECK_HAS(refusal({.function = static_cast<BinaryFunction>(8)}), "not a BinaryFunction");
    CHECK_HAS(refusal({.dtype = static_cast<DType>(6)}), "not a DType");
    CHECK_REJECTS(parse_binary_function("mod"), "one of add, sub");
    CHECK_REJECTS(parse_dtype("f16"), "one of f32, f64");
  }

  TEST_CASE("operands that are short, misaligned or overlapping are refused") {
    const BinaryPlan plan(context_per_isa().back(), {.a = {{2, 2}}, .b = {{2, 2}, {1, 2}}});
    std::vector<float> memory(16);
    const std::span all(memory);
    CHECK_REJECTS(plan.run(all.first(3), all, all.last(4)), "a must have at least 16 bytes; got 12");
    CHECK_REJECTS(plan.run(std::as_bytes(all).subspan(1), all, all.last(4)), "a must be aligned to 4 bytes");
    CHECK_REJECTS(plan.run(all, all.last(4), all.subspan(1)), "out overlaps a");
    CHECK_REJECTS(plan.run(all.last(4), all, all), "out overlaps b");
  }
}

}  // namespace tftune::test
