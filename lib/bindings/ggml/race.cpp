#include "bindings/ggml/race.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <list>
#include <random>
#include <stdexcept>

#include "bindings/ggml/devices.hpp"

namespace tftune::ggml {
namespace {

constexpr int64_t race_n = 64, race_k = 1024;
constexpr std::array<int64_t, 2> race_rows{1, 64};
constexpr int race_rounds = 6;

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

void fill_randomly(float* values, int64_t count) {
  std::minstd_rand random;
  std::generate_n(values, count, [&] { return static_cast<float>(random() % 2048) / 1024 - 1; });
}

/// The same products, with the weights in one buffer type.
class Entrant {
 public:
  Entrant(const Host& host, int type) : host_(host), w_(host.new_matrix(weights_.get(), type, race_k, race_n)) {
    for (const int64_t rows : race_rows) {
      Tensor* const x = host.new_matrix(arena_.get(), f32_type, race_k, rows);
      fill_randomly(reinterpret_cast<float*>(x->data), rows * race_k);
      y_ = host.new_product(arena_.get(), w_, x);
      graphs_.push_back(host.new_graph(arena_.get()));
      host.add_to_graph(graphs_.back(), y_);
    }
  }

  bool can_use(Words buffer_type) const { return ggml_supports(host_, *y_, buffer_type); }

  /// The plug-in serves a plain buffer only if its usage is weights.
  void load(Words buffer_type, const std::vector<std::byte>& blocks, int usage = unset_usage) {
    buffer_.reset(host_.allocate_tensors(weights_.get(), buffer_type));
    if (!buffer_) throw std::bad_alloc();
    host_.set_buffer_usage(buffer_.get(), usage);
    host_.set_tensor(w_, blocks.data(), 0, blocks.size());
  }

  void run(void* stream) {
    for (size_t index = 0; index < graphs_.size(); ++index) {
      const auto start = std::chrono::steady_clock::now();
      if (host_.run_graph(stream, graphs_[index]) != 0) throw std::runtime_error("ggml could not run a product");
      seconds[index] =
          std::min(seconds[index], std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }

  std::span<const float> result() const { return {reinterpret_cast<float*>(y_->data), host_.bytes(y_) / 4}; }

  std::array<double, 2> seconds{INFINITY, INFINITY};  ///< The best for each number of rows.

 private:
  const Host& host_;
  Owned<void> weights_{host_.new_arena({4096, nullptr, true}), host_.free_arena};
  Owned<void> arena_{host_.new_arena({size_t{1} << 20, nullptr, false}), host_.free_arena};
  Owned<void*> buffer_{nullptr, host_.free_buffer};
  Tensor* w_;
  Tensor* y_ = nullptr;
  std::vector<void*> graphs_;
};

/// ggml takes up to seconds to start its quantisers, so this draws bytes until a few blocks have ordinary scales.
std::vector<std::byte> random_weights(const WeightFormat& format) {
  std::minstd_rand random;
  std::vector<std::byte> blocks(weights_bytes(format.name, race_n * race_k));
  std::vector<float> weights(format.block_weights);
  const int64_t period = 7 * format.block_bytes;
  for (int64_t at = 0; at < period;) {
    const std::span block(&blocks[at], format.block_bytes);
    // No quantiser writes -128, and some of ggml's kernels cannot multiply it.
    std::ranges::generate(block, [&] { return static_cast<std::byte>(0x81 + random() % 255); });
    dequantize(format.name, block, weights);
    const auto is_below = [](float limit) { return [=](float weight) { return std::abs(weight) < limit; }; };
    if (std::ranges::all_of(weights, is_below(16)) && !std::ranges::all_of(weights, is_below(0.01F)))
      at += format.block_bytes;
  }
  for (int64_t at = period; at < std::ssize(blocks); ++at) blocks[at] = blocks[at - period];
  return blocks;
}

/// Rounding the activations to int8 makes each side differ from the exact product by about 0.4%.
bool agree(std::span<const float> ours, std::span<const float> theirs) {
  double difference = 0, size = 0;
  for (size_t at = 0; at < ours.size(); ++at) {
    difference += std::pow(ours[at] - theirs[at], 2);
    size += std::pow(theirs[at], 2);
  }
  return std::sqrt(difference / size) < 0.03;
}

}  // namespace

RaceResult race(const Host& host, Words own, const WeightFormat& format) {
  const int type = format.gguf_type;
  const std::vector<std::byte> blocks = random_weights(format);
  std::list<Entrant> rivals;
  for (Words extra : host.extra_buffer_types()) {
    if (own == nullptr || extra == own || extra == nullptr) continue;
    rivals.emplace_back(host, type).can_use(extra) ? rivals.back().load(extra, blocks) : rivals.pop_back();
  }
  rivals.emplace_back(host, type).load(host.plain_buffer_type(), blocks);
  Entrant ours(host, type);
  ours.load(own != nullptr && format.packs ? own : host.plain_buffer_type(), blocks, weights_usage);

  const Owned<void> stream(host.new_stream(), host.free_stream);
  host.set_threads(stream.get(), 1);
  // The first round finds cold caches. A clear lead needs no third.
  double speedup = 0;
  for (int round = 0; round < race_rounds && (round < 2 || speedup < 1.2); ++round) {
    ours.run(stream.get());
    speedup = INFINITY;
    for (Entrant& rival : rivals) {
      rival.run(stream.get());
      speedup = std::min(speedup, std::sqrt(rival.seconds[0] / ours.seconds[0] * rival.seconds[1] / ours.seconds[1]));
    }
  }
  return {speedup, agree(ours.result(), rivals.back().result())};
}

}  // namespace tftune::ggml
