#include "support/typed_adam.hpp"

#include <cmath>

#include "base/short_floats.hpp"
#include "support/adam.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

namespace place = adam_array;

/// Each array starts one element past a vector's boundary, and ends where its allocation does.
class TypedTensor {
 public:
  TypedTensor(AdamPrecision precision, int64_t size, bool amsgrad, uint32_t seed = 0) : precision_(precision) {
    if (!amsgrad) widths_[place::max_v] = 0;
    for (size_t array = 0; array < place::count; ++array) {
      storage_[array].resize((size + 1) * widths_[array]);
      const bool is_signed = array != place::v && array != place::max_v;
      for (int64_t at = 0; has(array) && at < size; ++at)
        set(array, at, random_value(at, 8 * seed + array, is_signed ? -1 : 0.01F, 1));
    }
  }

  bool operator==(const TypedTensor&) const = default;
  bool has(size_t array) const { return widths_[array] > 0; }
  int64_t size() const { return std::ssize(storage_[0]) / widths_[0] - 1; }

  uint16_t narrowed(float value) const {
    return precision_ == AdamPrecision::mixed_f16 ? float_to_half(value) : float_to_bf16(value);
  }

  float widened(uint16_t bits) const {
    return precision_ == AdamPrecision::mixed_f16 ? half_to_float(bits) : bf16_to_float(bits);
  }

  void set(size_t array, int64_t at, float value) {
    const uint32_t bits = widths_[array] == 4 ? std::bit_cast<uint32_t>(value) : narrowed(value);
    std::memcpy(&storage_[array][(at + 1) * widths_[array]], &bits, widths_[array]);
  }

  void fill(size_t array, float value) {
    for (int64_t at = 0; at < size(); ++at) set(array, at, value);
  }

  double get(size_t array, int64_t at) const {
    uint32_t bits = 0;
    std::memcpy(&bits, &storage_[array][(at + 1) * widths_[array]], widths_[array]);
    return widths_[array] == 4 ? std::bit_cast<float>(bits) : widened(bits);
  }

  double mean(size_t array) const {
    double sum = 0;
    for (int64_t at = 0; at < size(); ++at) sum += get(array, at);
    return sum / static_cast<double>(size());
  }

  AdamTypedUpdate update(const AdamSettings& settings, int64_t step) {
    const auto array = [&](size_t which) { return std::span(storage_[which]).subspan(widths_[which]); };
    return {settings, step, precision_, array(0), array(1), array(2), array(3), array(4), array(5)};
  }

 private:
  AdamPrecision precision_;
  AdamArrays<int64_t> widths_ = adam_widths(precision_);
  AdamArrays<std::vector<std::byte>> storage_;
};

using TypedList = std::vector<TypedTensor>;

TypedList typed_list(AdamPrecision precision, bool amsgrad, std::initializer_list<int64_t> sizes) {
  TypedList list;
  for (const int64_t size : sizes) list.emplace_back(precision, size, amsgrad, list.size());
  return list;
}

AdamResult step_list(const AdamStepper& step, TypedList& list, const AdamSettings& settings,
                     const AdamStepOptions& options = {}, int config = 0, int64_t number = 7) {
  std::vector<AdamTypedUpdate> updates;
  for (TypedTensor& tensor : list) updates.push_back(tensor.update(settings, number));
  return step(updates, options, config);
}

/// The elements of `after` that are neither the reference's, nor in bf16 one of its two neighbours.
int64_t wrong_elements(const TypedTensor& before, const TypedTensor& after, const AdamSettings& settings, double scale,
                       bool in_bf16) {
  int64_t wrong = 0;
  for (int64_t at = 0; at < before.size(); ++at) {
    const bool amsgrad = before.has(place::max_v);
    ReferenceAdam expected{before.get(place::parameters, at), before.get(place::m, at), before.get(place::v, at), 6,
                           amsgrad ? before.get(place::max_v, at) : 0};
    expected.step(settings, scale * before.get(place::gradients, at), amsgrad);
    const double step = std::abs(expected.p - before.get(place::parameters, at)) + 0.05;  // With its decay.
    for (const auto& [array, value] : {std::pair(place::parameters, expected.p),
                                       {place::m, expected.m},
                                       {place::v, expected.v},
                                       {place::max_v, expected.max_v}}) {
      const double allowed =
          1e-6 +
          (in_bf16 ? std::ldexp(1.0, std::ilogb(value) - 7) + (array == place::parameters ? 0x1p-12 * step : 0) : 0);
      wrong += after.has(array) && !(std::abs(after.get(array, at) - value) < allowed) ? 1 : 0;
    }
    const auto parameter = static_cast<float>(after.get(place::parameters, at));
    wrong += after.has(place::copy) && after.get(place::copy, at) != after.widened(after.narrowed(parameter)) ? 1 : 0;
    wrong += after.get(place::gradients, at) != before.get(place::gradients, at) ? 1 : 0;
  }
  return wrong;
}

}  // namespace

void check_precisions_against_reference(const AdamStepper& step) {
  for (const AdamPrecision precision : all_precisions) {
    for (const bool extras : {false, true}) {
      CAPTURE(precision);
      CAPTURE(extras);
      const AdamSettings settings{
          .learning_rate = 0.5, .weight_decay = 0.1, .decoupled_decay = extras, .maximize = extras};
      const TypedList before = typed_list(precision, extras, {2051, 0, 1, 2, 15, 16, 17, 31, 32, 33, 63, 65, 127, 130});
      double squares = 0;
      for (const TypedTensor& tensor : before) {
        for (int64_t at = 0; at < tensor.size(); ++at) squares += std::pow(tensor.get(place::gradients, at), 2);
      }
      TypedList after = before;
      const double norm = 3 * std::sqrt(squares), limit = extras ? 40 : 0;
      const AdamResult result = step_list(step, after, settings, {.gradient_scale = 3, .max_norm = limit});
      CHECK(result.gradient_norm == doctest::Approx(extras ? norm : 0).epsilon(1e-6));
      CHECK_FALSE(result.skipped);
      for (size_t index = 0; index < before.size(); ++index) {
        const double scale = extras ? 3 * limit / norm : 3;
        CHECK(wrong_elements(before[index], after[index], settings, scale, precision == AdamPrecision::bf16) == 0);
      }
    }
  }
}

void check_same_bits_for_every_config(const AdamStepper& step) {
  for (const AdamPrecision precision : all_precisions) {
    CAPTURE(precision);
    const TypedList before = typed_list(precision, true, {77, 33001, 5});
    const auto stepped = [&](int config, uint64_t seed) {
      TypedList list = before;
      const double norm = step_list(step, list, with_l2, {.max_norm = 1, .seed = seed}, config).gradient_norm;
      return std::pair(list, norm);
    };
    const auto first = stepped(0, 1);
    CHECK((stepped(1, 1) == first));
    CHECK((stepped(2, 1) == first));
    CHECK((stepped(0, 2) == first) == (precision != AdamPrecision::bf16));
  }
}

void check_small_changes_add_up(const AdamStepper& step) {
  // Each step changes p and v by a quarter of their last place or less, which rounding to nearest would lose.
  constexpr int steps = 100;
  TypedList list = typed_list(AdamPrecision::bf16, false, {1001});
  TypedTensor& tensor = list.front();
  ReferenceAdam expected{1.5, 0.5, 1.5, 5000};
  for (const auto& [array, value] :
       {std::pair(place::parameters, 1.5F), {place::gradients, 0.5F}, {place::m, 0.5F}, {place::v, 1.5F}})
    tensor.fill(array, value);
  for (int number = 5001; number <= 5000 + steps; ++number) {
    step_list(step, list, {}, {}, 0, number);
    expected.step({}, 0.5);
  }
  // An element strays by at most half a last place, 2^-8, times the root of the steps. This is four deviations of a
  // mean.
  const double allowed = 4 * 0x1p-8 * std::sqrt(steps / 1001.0);
  REQUIRE(1.5 - expected.p > 5 * allowed);
  CHECK(std::abs(tensor.mean(place::parameters) - expected.p) < allowed);
  CHECK(std::abs(tensor.mean(place::v) - expected.v) < allowed);
}

void check_non_finite_gradients(const AdamStepper& step) {
  for (const AdamPrecision precision : all_precisions) {
    for (const auto& [at, value] : {std::pair(0, NAN), {200, -INFINITY}}) {
      CAPTURE(precision);
      TypedList before = typed_list(precision, true, {40, 201});
      before[1].set(place::gradients, at, value);
      TypedList after = before;
      CHECK(step_list(step, after, {}, {.max_norm = INFINITY}).skipped);
      CHECK((after == before));
      CHECK_FALSE(step_list(step, after, {}).skipped);
      for (const size_t array : {place::parameters, place::copy}) {
        if (!after[1].has(array)) continue;
        CHECK(std::isnan(after[1].get(array, at)));
        CHECK(std::isfinite(after[1].get(array, 1)));
      }
    }
  }
}

void check_copies(const AdamStepper& step) {
  // Ties, the edges of fp16's range and of its denormals, and a NaN whose rounding would carry into the sign.
  const std::array edges{1 + 0x1p-8F,
                         1 + 0x3p-8F,
                         1 + 0x1p-11F,
                         1 + 0x3p-11F,
                         65519.0F,
                         65520.0F,
                         -3.4e38F,
                         0x1p-25F,
                         0x3p-25F,
                         -1e-5F,
                         0x1.FFFp-15F,
                         0.0F,
                         std::bit_cast<float>(0x7FFFFFFFU)};
  for (const AdamPrecision precision : {AdamPrecision::mixed_bf16, AdamPrecision::mixed_f16}) {
    CAPTURE(precision);
    TypedList list = typed_list(precision, false, {std::ssize(edges)});
    TypedTensor& tensor = list.front();
    for (int64_t at = 0; at < tensor.size(); ++at) tensor.set(place::parameters, at, edges[at]);
    step_list(step, list, {.learning_rate = 0});
    for (int64_t at = 0; at + 1 < tensor.size(); ++at)
      CHECK(tensor.get(place::copy, at) == tensor.widened(tensor.narrowed(edges[at])));
    CHECK(std::isnan(tensor.get(place::copy, tensor.size() - 1)));

    tensor.set(place::copy, 1, -4);
    step_list(step, list, {.learning_rate = 0}, {.follow_copy = true});
    for (int64_t at = 0; at + 1 < tensor.size(); ++at)
      CHECK(tensor.get(place::parameters, at) == (at == 1 ? -4 : edges[at]));
  }
}

}  // namespace tftune::test
