#include "ops/attention/tune/trial.hpp"

#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "base/short_floats.hpp"
#include "ops/attention/op.hpp"
#include "ops/attention/tune/reference.hpp"
#include "ops/product/tune/space.hpp"
#include "tftune/matmul.hpp"
#include "tune/measure/limit.hpp"

namespace tftune {
namespace {

/// Numbers up to this size have an rms of 1, and then so do the logits. With smaller ones every key would weigh the
/// same, and with larger ones few would count.
constexpr float unit_rms_bound = std::numbers::sqrt3_v<float>;

/// The rows of K or of V. Encoding a long cache would take much of a problem's time, and so would decoding it for the
/// reference. So each row is a run from a pool of numbers, which is kept in both forms.
class RowPool {
 public:
  RowPool(const std::string& type, int64_t width, int64_t rows, uint32_t seed)
      : type_(cache_type(type)),
        width_(width),
        starts_(std::min<int64_t>(8 * rows, 4 * kibi)),
        seed_(seed),
        numbers_(starts_ * block + round_up(width, block)),
        bytes_(row_bytes(type_, std::ssize(numbers_))) {
    fill_random(numbers_, seed, -unit_rms_bound, unit_rms_bound);
    if (type_ == CacheType::f32) {
      std::memcpy(bytes_.data(), numbers_.data(), bytes_.size());
    } else {
      quantize(type, numbers_, bytes_);
      dequantize(type, bytes_, numbers_);
    }
  }

  int64_t distinct_rows() const { return starts_; }
  std::span<const float> numbers(int64_t row) const { return std::span(numbers_).subspan(start_of(row), width_); }

  void write(int64_t row, std::byte* cache) const {
    const int64_t bytes = row_bytes(type_, width_);
    std::memcpy(cache + row * bytes, &bytes_[row_bytes(type_, start_of(row))], bytes);
  }

 private:
  static constexpr int64_t block = 32;

  int64_t start_of(int64_t row) const {
    return static_cast<int64_t>(random_value(row, seed_, 0, 1) * static_cast<double>(starts_)) * block;
  }

  CacheType type_;
  int64_t width_, starts_;
  uint32_t seed_;
  std::vector<float> numbers_;
  std::vector<std::byte> bytes_;
};

class AttentionTrial final : public Trial {
 public:
  AttentionTrial(Context context, Problem problem) : context_(std::move(context)), problem_(std::move(problem)) {
    fill_random(elements_of<float>(q_), 1, -unit_rms_bound, unit_rms_bound, problem_.threads);
    parallel_parts(problem_.threads, copies_ * cache_rows_, [&](Range range) {
      for (int64_t at = range.begin; at < range.end; ++at) {
        std::byte* const copy = cache_at(at / cache_rows_);
        keys_.write(at % cache_rows_, copy);
        values_.write(at % cache_rows_, copy + k_bytes_);
      }
    });
    if (!is_causal(sizes_)) return;
    sizes_.mask = "f16";
    for (int64_t row = 0; row < sizes_.sequences * sizes_.queries; ++row) {
      const auto cells = elements_of<uint16_t>(mask_).subspan(row * sizes_.keys, sizes_.keys);
      const int64_t visible = keys_seen_by(row % sizes_.queries);
      std::ranges::fill(cells.first(visible), 0);
      std::ranges::fill(cells.subspan(visible), float_to_half(-HUGE_VALF));
    }
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, made = plan(config)] { run(made, rotation_.next(copies_)); });
  }

  std::optional<std::string> check(const Config& config) override {
    const std::span<float> y = elements_of<float>(y_);
    std::ranges::fill(y, NAN);
    const AttentionPlan made = plan(config);
    run(made, 0);
    if (auto fault = find_poison(y, sizes_.value_head)) return fault;
    // Rounding to bf16 gives each term an rms error of about 2^-8. Either bound is far below what a lost block changes.
    const double error_of_term = method_of(made.choice().config)->in_bf16 ? 0x1p-5 : 0x1p-13;
    const int64_t affordable = 8 * mebi / (sizes_.keys * (sizes_.head + sizes_.value_head));
    const int64_t rows = std::ssize(y) / sizes_.value_head;
    for (const int64_t row : sample_indices(rows, std::clamp<int64_t>(affordable, 8, 128))) {
      const ExpectedAttention expected = expected_row(row);
      // Equal values have equal errors, which do not average out.
      const double tolerance = error_of_term * std::sqrt(expected.focus + 1.0 / values_.distinct_rows());
      for (int64_t column = 0; column < sizes_.value_head; ++column) {
        const float result = y[row * sizes_.value_head + column];
        if (!(std::abs(result - expected.row[column]) <= tolerance))
          return fmt::format("row {}, column {} is {}, not {}", row, column, result, expected.row[column]);
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    return read_probes(context_, problem_.threads, k_bytes_ + v_bytes_,
                       [this] { return cache_at(rotation_.next(copies_)); });
  }

 private:
  std::byte* cache_at(int64_t copy) const { return cache_.as<std::byte>() + copy * (k_bytes_ + v_bytes_); }

  int64_t keys_seen_by(int64_t query) const {
    return is_causal(sizes_) ? sizes_.keys - sizes_.queries + query + 1 : sizes_.keys;
  }

  AttentionPlan plan(const Config& config) const {
    AttentionPlan made(context_, sizes_, plan_options(problem_, config));
    // Where AMX is refused a plan takes another method, whose time must not pass for this one's.
    if (method_of(config) != nullptr && method_of(config) != method_of(made.choice().config))
      fail(ErrorKind::unavailable, "{}", made.choice().reason);
    return made;
  }

  void run(const AttentionPlan& made, int64_t copy) const {
    made.run({.q = elements_of<const float>(q_),
              .k = std::span<const std::byte>(cache_at(copy), k_bytes_),
              .v = std::span<const std::byte>(cache_at(copy) + k_bytes_, v_bytes_),
              .y = elements_of<float>(y_),
              .keys = sizes_.keys,
              .mask = elements_of<const std::byte>(mask_)});
  }

  /// The rows of Q and Y are in the order [sequence, query, head].
  ExpectedAttention expected_row(int64_t row) const {
    const int64_t token = row / sizes_.heads;
    const int64_t kv_head = row % sizes_.heads / (sizes_.heads / sizes_.kv_heads);
    const auto place = [&](int64_t key) {
      return (token / sizes_.queries * sizes_.keys + key) * sizes_.kv_heads + kv_head;
    };
    return reference_attention_row(
        elements_of<const float>(q_).subspan(row * sizes_.head, sizes_.head), keys_seen_by(token % sizes_.queries),
        [&](int64_t key) { return keys_.numbers(place(key)); },
        [&](int64_t key) { return values_.numbers(place(key)); });
  }

  const Context context_;
  const Problem problem_;
  AttentionDescription sizes_ = attention_description(problem_);
  const AttentionBytes bytes_{sizes_};
  const int64_t cache_rows_ = sizes_.sequences * sizes_.keys * sizes_.kv_heads;
  const int64_t k_bytes_ = round_up(static_cast<int64_t>(bytes_.k), cache_line_bytes);
  const int64_t v_bytes_ = round_up(static_cast<int64_t>(bytes_.v), cache_line_bytes);
  const int64_t copies_ = rotation_copies(context_.cpu(), problem_, bytes_.k + bytes_.v);
  const RowPool keys_{sizes_.cache, sizes_.head, cache_rows_, 2};
  const RowPool values_{sizes_.value_cache, sizes_.value_head, cache_rows_, 3};
  Buffer cache_ = operand_buffer("cache", (k_bytes_ + v_bytes_) * copies_);
  Buffer q_ = operand_buffer("q", static_cast<int64_t>(bytes_.q));
  Buffer y_ = operand_buffer("y", static_cast<int64_t>(bytes_.y));
  Buffer mask_ = operand_buffer("mask", static_cast<int64_t>(bytes_.mask));
  Rotation rotation_;
};

}  // namespace

AttentionBytes::AttentionBytes(const AttentionDescription& sizes) {
  const double queries = 1.0 * sizes.sequences * sizes.queries;
  const double cache_rows = 1.0 * sizes.sequences * sizes.keys * sizes.kv_heads;
  q = 4 * queries * sizes.heads * sizes.head;
  k = cache_rows * row_bytes(cache_type(sizes.cache), sizes.head);
  v = cache_rows * row_bytes(cache_type(sizes.value_cache), sizes.value_head);
  y = 4 * queries * sizes.heads * sizes.value_head;
  mask = is_causal(sizes) ? 2 * queries * sizes.keys : 0;
}

std::unique_ptr<Trial> open_attention_trial(const Context& context, const Problem& problem) {
  return std::make_unique<AttentionTrial>(context, problem);
}

}  // namespace tftune
