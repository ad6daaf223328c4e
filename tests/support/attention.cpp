#include "support/attention.hpp"

#include <fmt/format.h>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "base/short_floats.hpp"
#include "tftune/matmul.hpp"

namespace tftune::test {
namespace {

constexpr std::byte unwritten{0xFF};

template <class Value>
Value value_at(const std::byte* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float lowest_of(const std::string& type) { return type == "f32" ? -FLT_MAX : type == "f16" ? -65504 : -0x1.FEp127F; }

/// A key that a query sees.
struct SeenKey {
  double logit;
  std::array<double, 2> error;  ///< The most that the logit may be off, in fp32 and in bf16.
  const float* value;
};

SeenKey scaled_product(const std::vector<float>& q, const std::vector<float>& k, double scale) {
  double sum = 0, magnitudes = 0, squares = 0;
  for (const float *a = q.data(), *b = k.data(), *end = a + q.size(); a != end; ++a, ++b) {
    const double term = scale * *a * *b;
    sum += term;
    magnitudes += term < 0 ? -term : term;
    squares += term * term;
  }
  // Rounding both to bf16 costs at most the first of these, and six standard deviations are the second. The third is
  // five times the rms beyond which the kernels keep 16 bits.
  const double rounded = std::min({0x1p-7 * magnitudes, 0x1p-6 * std::sqrt(squares), 0.625});
  return {sum, {0x1p-20 * magnitudes, rounded + 0x1p-15 * magnitudes}, nullptr};
}

}  // namespace

AttentionRows::AttentionRows(std::string type, const Extents& sizes, bool heads_first, int64_t gap)
    : extents(sizes), type_(std::move(type)) {
  int64_t size = bytes_of(extents.width);
  const auto stack = [&](int64_t count) {
    const int64_t stride = count > 1 ? size + gap : 0;
    size += stride * (count - 1);
    return stride;
  };
  if (heads_first) strides.token = stack(extents.tokens);
  strides.head = stack(extents.heads);
  if (!heads_first) strides.token = stack(extents.tokens);
  strides.sequence = stack(extents.sequences);
  storage_ = std::vector(1 + (extents.tokens * extents.width > 0 ? size : 0), unwritten);
}

int64_t AttentionRows::bytes_of(int64_t elements) const {
  if (type_[0] == 'q') return elements / 32 * (type_ == "q8_0" ? 34 : 18);
  return elements * (type_ == "f32" ? 4 : 2);
}

int64_t AttentionRows::offset(int64_t sequence, int64_t token, int64_t head) const {
  return 1 + sequence * strides.sequence + token * strides.token + head * strides.head;
}

std::vector<float> AttentionRows::read(int64_t sequence, int64_t token, int64_t head) const {
  std::vector<float> values(extents.width);
  const auto decode = [&](float (*element)(const std::byte*, int64_t)) {
    for (int64_t at = 0; at < extents.width; ++at) values[at] = element(&storage_[offset(sequence, token, head)], at);
  };
  if (type_ == "f32") decode([](auto* row, int64_t at) { return value_at<float>(row + 4 * at); });
  if (type_ == "f16") decode([](auto* row, int64_t at) { return half_to_float(value_at<uint16_t>(row + 2 * at)); });
  if (type_ == "bf16") decode([](auto* row, int64_t at) { return bf16_to_float(value_at<uint16_t>(row + 2 * at)); });
  if (type_ == "q8_0") {
    decode([](auto* row, int64_t at) {
      const std::byte* block = row + at / 32 * 34;
      return half_to_float(value_at<uint16_t>(block)) * value_at<int8_t>(block + 2 + at % 32);
    });
  }
  if (type_ == "q4_0") {
    decode([](auto* row, int64_t at) {
      const std::byte* block = row + at / 32 * 18;
      const int code = value_at<uint8_t>(block + 2 + at % 16) >> (at % 32 / 16 * 4) & 15;
      return half_to_float(value_at<uint16_t>(block)) * (code - 8);
    });
  }
  return values;
}

void AttentionRows::write(int64_t sequence, int64_t token, int64_t head, const std::vector<float>& values) {
  if (type_[0] == 'q')
    return quantize(type_, values, {&storage_[offset(sequence, token, head)], size_t(bytes_of(extents.width))});
  for (int64_t at = 0; at < extents.width; ++at) spoil(sequence, token, head, at, values[at]);
}

void AttentionRows::spoil(int64_t sequence, int64_t token, int64_t head, int64_t element, float value) {
  std::byte* place = &storage_[offset(sequence, token, head) + bytes_of(element)];
  if (type_ == "f32") {
    std::memcpy(place, &value, sizeof value);
  } else {
    const uint16_t bits = type_ == "bf16" ? float_to_bf16(value) : float_to_half(value);
    std::memcpy(place, &bits, sizeof bits);
  }
}

bool AttentionRows::gaps_untouched() const {
  std::vector<std::byte> rest = storage_;
  for_each_row([&](auto... row) { std::fill_n(&rest[offset(row...)], bytes_of(extents.width), unwritten); });
  return rest == std::vector(rest.size(), unwritten);
}

std::string recipe_text(const AttentionRecipe& recipe) {
  const AttentionDescription& d = recipe.description;
  return fmt::format(
      "queries={} keys={} heads={}/{} head={}/{} sequences={} cache={}/{} dtype={} mask={} per_head={} masking={} "
      "logits={} strided={} listed={} v_in_k={} slopes={} sinks={} scale={} soft_cap={} seed={}",
      d.queries, d.keys, d.heads, d.kv_heads, d.head, d.value_head, d.sequences, d.cache, d.value_cache, d.dtype,
      d.mask, d.mask_per_head, static_cast<int>(recipe.masking), static_cast<int>(recipe.logits), recipe.strided,
      recipe.listed, recipe.v_in_k, recipe.slopes, recipe.sinks, recipe.scale.value_or(NAN), recipe.soft_cap,
      recipe.seed);
}

AttentionCase::AttentionCase(const AttentionRecipe& wanted) : recipe(wanted), random_(wanted.seed) {
  const AttentionDescription& d = recipe.description;
  const bool shared = recipe.strided ? random_() % 4 == 0 : recipe.listed;
  const int64_t caches = shared ? 1 : d.sequences;
  const int64_t cache_rows = recipe.listed ? d.keys + d.keys / 2 + 1 : d.keys;
  q_ = make_rows(d.dtype, {d.sequences, d.queries, d.heads, d.head});
  y_ = make_rows(d.dtype, {d.sequences, d.queries, d.heads, d.value_head});
  k_ = make_rows(d.cache, {caches, cache_rows, d.kv_heads, d.head});
  if (!recipe.v_in_k) v_ = make_rows(d.value_cache, {caches, cache_rows, d.kv_heads, d.value_head});
  for (int64_t at = 0; recipe.listed && at < d.sequences * d.keys; ++at) {
    const bool hidden = random_() % 6 == 0 || at / 40 % 5 == 2;
    rows_.push_back(!hidden ? static_cast<int32_t>(random_() % cache_rows) : at % 2 == 0 ? -1 : INT32_MIN);
  }
  for (int64_t head = 0; head < d.heads; ++head) {
    if (recipe.slopes) slopes_.push_back(std::exp2(-static_cast<float>(random_() % 12) / 2));
    if (recipe.sinks) sinks_.push_back(head % 7 == 3 ? 120 : head % 7 == 5 ? -120 : random_() % 12 - 4.0F);
  }
  fill_inputs();
  if (!d.mask.empty()) fill_mask();
  expect();
}

AttentionRows AttentionCase::make_rows(const std::string& type, const AttentionRows::Extents& extents,
                                       bool heads_first) {
  if (!recipe.strided) return {type, extents, heads_first, 0};
  return {type, extents, random_() % 2 == 0, std::array{0, 1, 6, 64}[random_() % 4]};
}

void AttentionCase::fill_inputs() {
  const AttentionDescription& d = recipe.description;
  const Logits logits = recipe.logits;
  const auto fill = [&](AttentionRows& rows, float range, const auto& channel) {
    std::vector<float> values(rows.extents.width);
    rows.for_each_row([&](int64_t sequence, int64_t token, int64_t head) {
      for (float& value : values) value = range * (static_cast<float>(random_()) * 0x1p-31F - 1);
      values[3] += channel(token);
      rows.write(sequence, token, head, values);
    });
  };
  // Without the one channel, logits have a deviation of 2, so that a single key matters.
  const float range = logits == Logits::huge ? 100 : 2.5F;
  const float root = std::sqrt(static_cast<float>(d.head));
  const bool slanted = logits == Logits::rising || logits == Logits::falling;
  fill(q_, range, [&](int64_t query) {
    if (logits == Logits::offset || (logits == Logits::scattered && query % 5 == 4)) return (query % 2 * 2 - 1) * root;
    return slanted ? 3 * root : 0;
  });
  fill(k_, range, [&](int64_t key) {
    if (logits == Logits::offset || (logits == Logits::scattered && key > d.keys * 3 / 4)) return 700.0F;
    return slanted ? (logits == Logits::rising ? 0.125F : -0.125F) * key : 0;
  });
  fill(v_, 2, [](int64_t key) { return key % 9 == 0 ? 30.0F : 0; });
}

void AttentionCase::fill_mask() {
  const AttentionDescription& d = recipe.description;
  const bool one_row = recipe.strided && recipe.masking == Masking::padded;
  mask_ = make_rows(d.mask, {d.sequences, one_row ? 1 : d.queries, d.mask_per_head ? d.heads : 1, d.keys}, true);
  std::vector<float> row(d.keys);
  mask_.for_each_row([&](int64_t sequence, int64_t query, int64_t head) {
    const auto bias = [&](int64_t key) -> float {
      // The last keys are hidden from all, as the padding of a cache is.
      const int64_t distance = d.keys - d.keys / 8 - d.queries + query - key - sequence - 3 * head;
      switch (recipe.masking) {
        case Masking::causal: return distance >= 0 ? 0 : -INFINITY;
        case Masking::window: return distance >= 0 && distance <= d.keys / 5 ? 0 : -INFINITY;
        case Masking::sparse: return (query + head) % 7 != 3 && key / 37 % 3 != 1 && random_() % 3 == 0 ? 0 : -INFINITY;
        case Masking::padded: return key >= d.keys / 3 + sequence + head && key < d.keys - d.keys / 8 ? 0 : -INFINITY;
        case Masking::biased: return distance >= 0 ? 3 - 0.21F * distance : -INFINITY;
        case Masking::lowest: break;
      }
      return distance >= 0 && query > 0 ? 0 : lowest_of(d.mask);
    };
    for (int64_t key = 0; key < d.keys; ++key) row[key] = bias(key);
    mask_.write(sequence, query, head, row);
  });
}

AttentionArrays AttentionCase::arrays(AttentionRows& y) const {
  const AttentionRows& v = recipe.v_in_k ? k_ : v_;
  const auto strides = [&](const AttentionRows& rows) {
    return recipe.strided ? std::optional(rows.strides) : std::nullopt;
  };
  return {.q = q_.bytes(),
          .k = k_.bytes(),
          .v = v.bytes(),
          .y = y.bytes(),
          .keys = recipe.description.keys,
          .mask = mask_.bytes(),
          .q_strides = strides(q_),
          .k_strides = strides(k_),
          .v_strides = recipe.v_in_k ? k_.strides : strides(v_),
          .y_strides = strides(y_),
          .mask_strides = recipe.description.mask.empty() ? std::nullopt : strides(mask_),
          .scale = recipe.scale,
          .soft_cap = recipe.soft_cap,
          .slopes = slopes_,
          .sinks = sinks_,
          .rows = rows_,
          .cache_rows = recipe.listed ? k_.extents.tokens : 0};
}

int64_t AttentionCase::cache_row(int64_t sequence, int64_t key) const {
  return recipe.listed ? rows_[sequence * recipe.description.keys + key] : key;
}

/// The place of a row in the order of for_each_row.
int64_t AttentionCase::cache_index(int64_t sequence, int64_t row, int64_t kv_head) const {
  return (sequence % k_.extents.sequences * k_.extents.tokens + row) * k_.extents.heads + kv_head;
}

std::vector<float> AttentionCase::biases(int64_t sequence, int64_t query, int64_t head) const {
  const AttentionDescription& d = recipe.description;
  std::vector<float> row = d.mask.empty() ? std::vector<float>(d.keys) : mask_.read(sequence, query, head);
  for (int64_t key = 0; key < d.keys; ++key) {
    if (cache_row(sequence, key) < 0) row[key] = -INFINITY;
  }
  return row;
}

/// How often each row of the cache is seen.
std::vector<int64_t> AttentionCase::watchers() const {
  const AttentionDescription& d = recipe.description;
  std::vector<int64_t> counts(k_.extents.sequences * k_.extents.tokens * d.kv_heads);
  q_.for_each_row([&](int64_t sequence, int64_t query, int64_t head) {
    const std::vector<float> row = biases(sequence, query, head);
    for (int64_t key = 0; key < d.keys; ++key) {
      if (row[key] != -INFINITY) ++counts[cache_index(sequence, cache_row(sequence, key), head * d.kv_heads / d.heads)];
    }
  });
  return counts;
}

int64_t AttentionCase::spoil_unseen_rows() {
  const std::vector<int64_t> counts = watchers();
  for (AttentionRows* rows : {&k_, &v_}) {
    rows->for_each_row([&](auto... row) {
      if (counts[cache_index(row...)] > 0) return;
      const float value = std::array{NAN, INFINITY, -INFINITY, 6e4F, -3e38F}[random_() % 5];
      const int64_t width = rows->extents.width;
      for (int64_t at = random_() % 2 == 0 ? 0 : width - 1; at < width; ++at) rows->spoil(row..., at, value);
    });
  }
  return std::ranges::count(counts, 0);
}

int64_t AttentionCase::spoil_partly_seen_rows(bool in_k, float value) {
  const AttentionDescription& d = recipe.description;
  const std::vector<int64_t> counts = watchers();
  AttentionRows& rows = in_k || recipe.v_in_k ? k_ : v_;
  int64_t spoiled = 0;
  rows.for_each_row([&](auto... row) {
    const int64_t count = counts[cache_index(row...)];
    if (count == 0 || 3 * count > d.queries * d.heads / d.kv_heads || (spoiled > 0 && random_() % 8 > 0)) return;
    rows.spoil(row..., static_cast<int64_t>(random_() % rows.extents.width), value);
    ++spoiled;
  });
  garbage_is_nan_ = std::isnan(value);
  expect();
  return spoiled;
}

AttentionCase::Expected AttentionCase::expect_row(int64_t sequence, int64_t query, int64_t head, const Cache& k,
                                                  const Cache& v) const {
  const AttentionDescription& d = recipe.description;
  const int64_t width = d.value_head;
  const std::vector<float> q = q_.read(sequence, query, head), row = biases(sequence, query, head), zeros(width);
  const double cap = recipe.soft_cap;
  Expected expected{std::vector<double>(width), {std::vector<double>(width), std::vector<double>(width)}};

  std::vector<SeenKey> seen;
  for (int64_t key = 0; key < d.keys; ++key) {
    if (row[key] == -INFINITY) continue;
    const int64_t index = cache_index(sequence, cache_row(sequence, key), head * d.kv_heads / d.heads);
    SeenKey one = scaled_product(q, k[index], recipe.scale ? double{*recipe.scale} : 1 / std::sqrt(d.head));
    one.value = (recipe.v_in_k ? k : v)[index].data();
    const double trace = std::accumulate(one.value, one.value + width, one.logit);
    expected.sees_garbage = expected.sees_garbage || !std::isfinite(trace);
    if (cap != 0) one.logit = cap * std::tanh(one.logit / cap);
    one.logit += double{row[key]} * (slopes_.empty() ? 1 : slopes_[head]);
    // A bias near the lowest float swallows the product, in any precision.
    for (double& error : one.error)
      error = one.logit < -1e30 ? 0 : error + 0x1p-21 * (std::abs(one.logit) + cap) + 0x1p-18;
    seen.push_back(one);
  }
  if (seen.empty() || expected.sees_garbage) return expected;
  if (!sinks_.empty()) seen.push_back({sinks_[head], {0x1p-14, 0x1p-14}, zeros.data()});

  const double top = std::ranges::max(seen, {}, &SeenKey::logit).logit;
  double total = 0;
  std::array<double, 2> least_total{};
  for (const SeenKey& one : seen) {
    total += std::exp(one.logit - top);
    for (const int in_bf16 : {0, 1}) least_total[in_bf16] += std::exp(one.logit - top - one.error[in_bf16]);
  }
  double* y = expected.values.data();
  for (const SeenKey& one : seen) {
    const double weight = std::exp(one.logit - top) / total;
    for (int64_t at = 0; at < width; ++at) y[at] += weight * one.value[at];
  }
  // An error in a logit moves y towards that key's value, or away from it. The roundings of P, of V and of the sums go
  // by the value's size.
  double *fine = expected.tolerances[0].data(), *coarse = expected.tolerances[1].data();
  for (const SeenKey& one : seen) {
    const double weight = std::exp(one.logit - top);
    const double fine_shift = (std::exp(one.logit - top + one.error[0]) - weight) / least_total[0];
    const double coarse_shift = (std::exp(one.logit - top + one.error[1]) - weight) / least_total[1];
    for (int64_t at = 0; at < width; ++at) {
      const double distance = std::abs(one.value[at] - y[at]), size = weight / total * std::abs(double{one.value[at]});
      fine[at] += fine_shift * distance + 0x1p-18 * size;
      coarse[at] += coarse_shift * distance + 0x1.8p-7 * size;
    }
  }
  return expected;
}

void AttentionCase::expect() {
  Cache k, v;
  k_.for_each_row([&](auto... row) { k.push_back(k_.read(row...)); });
  v_.for_each_row([&](auto... row) { v.push_back(v_.read(row...)); });
  expected_.clear();
  q_.for_each_row([&](auto... row) { expected_.push_back(expect_row(row..., k, v)); });
}

std::string AttentionCase::fault_in(const AttentionRows& y, bool in_bf16) const {
  const std::string& dtype = recipe.description.dtype;
  const double rounding = dtype == "f32" ? 0 : dtype == "f16" ? 0x1p-11 : 0x1p-8;
  const double underflow = dtype == "f16" ? 0x1p-24 : 0x1p-100;
  std::string fault = y.gaps_untouched() ? "" : "a gap in y was written";
  auto next = expected_.begin();
  y.for_each_row([&](int64_t sequence, int64_t query, int64_t head) {
    const Expected& expected = *next++;
    const std::vector<float> row = y.read(sequence, query, head);
    const auto place = [&] { return fmt::format("sequence {}, query {}, head {}", sequence, query, head); };
    if (expected.sees_garbage && garbage_is_nan_ &&
        std::ranges::none_of(row, [](float value) { return std::isnan(value); }))
      fault = place() + " sees NaN, and gives none";
    for (size_t at = 0; at < row.size() && fault.empty() && !expected.sees_garbage; ++at) {
      const double wanted = expected.values[at];
      const double tolerance = expected.tolerances[in_bf16 ? 1 : 0][at] + rounding * std::abs(row[at]) + underflow;
      if (!std::isfinite(row[at]) || !(std::abs(row[at] - wanted) <= tolerance))
        fault = fmt::format("{}, element {}: {} is not within {} of {}", place(), at, row[at], tolerance, wanted);
    }
  });
  return fault;
}

}  // namespace tftune::test
