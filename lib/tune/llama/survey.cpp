#include "tune/llama/survey.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "tune/search/confirm.hpp"

namespace tftune::llama {
namespace {

constexpr int64_t shortest_prompt = 16, largest_ubatch = 4096;

/// As a batch size from which to offload.
constexpr int64_t never = 1 << 20;

/// A setting that takes memory must gain this much.
constexpr double least_gain = 1.1;

/// Nanoseconds by a prompt's tokens, each in one micro-batch.
using Curve = std::map<int64_t, double>;

class Survey {
 public:
  Survey(const Bench& bench, const Environment& environment, std::vector<std::string>& notes)
      : bench_(bench), environment_(environment), notes_(notes) {}

  Config run(bool has_cpu_weights) {
    const bool offloads = has_cpu_weights && offloads_products(bench_.options());
    const bool finds_crossover = offloads && is_free("offload_batch");
    Config config = bench_.defaults();
    const int64_t longest = is_free("ubatch_size") ? largest_fitting_ubatch() : bench_.ubatch_of({});
    Config on_gpu = config;
    if (is_free("ubatch_size")) on_gpu["ubatch_size"] = longest;
    if (finds_crossover) on_gpu["offload_batch"] = shortest_prompt;

    Curve gpu;
    if (offloads && is_free("load_mode")) gpu = pinned_curve(on_gpu, longest);
    const bool pins = !gpu.empty();
    if (!pins && (finds_crossover || (is_free("ubatch_size") && longest > usual_ubatch)))
      gpu = curve(on_gpu, finds_crossover ? shortest_prompt : usual_ubatch, longest);
    const int64_t crossover = finds_crossover ? crossover_of(gpu) : usual_offload_batch;
    const int64_t ubatch = is_free("ubatch_size") ? best_ubatch(gpu, crossover) : longest;
    if (finds_crossover) config["offload_batch"] = crossover > ubatch ? never : crossover;
    if (is_free("ubatch_size")) config["ubatch_size"] = ubatch;
    const bool keeps_pinned = pins && crossover <= ubatch;
    if (keeps_pinned) config["load_mode"] = "none";
    if (config == bench_.defaults()) return {};
    if (keeps_pinned || (is_free("ubatch_size") && ubatch > usual_ubatch))
      config.merge(needs_of(buffers(ubatch), context_, keeps_pinned));
    for (const char* knob : {"threads", "threads_batch", "poll"}) config.erase(knob);
    return config;
  }

 private:
  bool is_free(const char* knob) const { return bench_.defaults().contains(knob); }

  const Buffers& buffers(int64_t ubatch) {
    if (!buffers_.contains(ubatch)) buffers_.emplace(ubatch, bench_.buffers(ubatch, context_));
    return buffers_.at(ubatch);
  }

  /// Empty if the context fits. With --fit it always does, but at the cost of weights, and so of generation's speed.
  std::string shortage(int64_t ubatch) {
    try {
      const Buffers &usual = buffers(usual_ubatch), &larger = buffers(ubatch);
      if (larger.cpu_weights > usual.cpu_weights * (1 + tie_band) + 1) return "weights would have to leave the GPU";
      for (const Gpu& gpu : bench_.setup().gpus) {
        const double left =
            static_cast<double>(gpu.free_mib) - (larger.by_gpu.contains(gpu.name) ? larger.by_gpu.at(gpu.name) : 0);
        if (left < spare_gpu_mib) return fmt::format("{} would have under {} MiB left", gpu.name, spare_gpu_mib);
      }
      return can_pin(larger.host_others) ? "" : "the host has too little memory";
    } catch (const Error& error) {
      return error.what();
    }
  }

  int64_t largest_fitting_ubatch() {
    int64_t ubatch = usual_ubatch;
    for (; 2 * ubatch <= std::min({largest_ubatch, context_, bench_.options().number_of({"b", "batch-size"}, never)});
         ubatch *= 2) {
      const std::string reason = shortage(2 * ubatch);
      if (reason.empty()) continue;
      notes_.push_back(fmt::format("micro-batches stay under {} tokens, since at a context of {} {}{}", 2 * ubatch,
                                   context_, reason,
                                   bench_.request().context > 0 ? "" : "; name yours with --context"));
      break;
    }
    return ubatch;
  }

  Curve curve(const Config& settings, int64_t shortest, int64_t longest) const {
    Tests tests{.prompts = {}, .least_repetitions = 3};
    for (int64_t tokens = shortest; tokens < longest; tokens *= 2) tests.prompts.push_back(tokens);
    tests.prompts.push_back(longest);
    Curve times;
    for (const auto& [test, ns] : bench_.time({settings, environment_}, tests).ns) times[test.tokens] = ns;
    return times;
  }

  /// The weights can be pinned even if the GPU has no room for the model's whole context.
  double mib_to_pin(int64_t ubatch) {
    try {
      return buffers(ubatch).to_pin();
    } catch (const Error&) {
      context_ = ubatch;
      return buffers(ubatch).to_pin();
    }
  }

  /// Empty unless pinning the weights is possible, and pays.
  Curve pinned_curve(Config settings, int64_t longest) {
    try {
      if (const double mib = mib_to_pin(longest); !can_pin(mib))
        reject("that would take {} of memory, which leaves too little", format_bytes(mib * mebi));
      const int64_t compared = std::min(longest, usual_ubatch);
      const double mapped_ns = curve(settings, compared, compared).at(compared);
      settings["load_mode"] = "none";
      Curve pinned = curve(settings, shortest_prompt, longest);
      return mapped_ns > least_gain * pinned.at(compared) ? pinned : Curve{};
    } catch (const Error& error) {
      notes_.push_back(fmt::format("the weights are not pinned: {}", error.what()));
      return {};
    }
  }

  /// The CPU's curve, up to where the GPU has overtaken it. Past 512 tokens it gains nothing from a larger batch.
  void measure_cpu(const Curve& gpu) {
    Config settings = bench_.defaults();
    settings["offload_batch"] = never;
    const int64_t longest = std::min(gpu.rbegin()->first, usual_ubatch), first = std::min<int64_t>(longest, 128);
    cpu_ = curve(settings, shortest_prompt, first);
    if (first < longest && cpu_.at(first) < gpu.at(first)) cpu_.merge(curve(settings, 2 * first, longest));
    const auto [tokens, ns] = *cpu_.rbegin();
    for (const auto& point : gpu)
      cpu_.try_emplace(point.first, ns * static_cast<double>(point.first) / static_cast<double>(tokens));
  }

  /// The batch size from which the GPU stays ahead. Between two that were measured, both times are taken as straight
  /// lines.
  int64_t crossover_of(const Curve& gpu) {
    measure_cpu(gpu);
    auto lost = gpu.rbegin();
    while (lost != gpu.rend() && lost->second < cpu_.at(lost->first)) ++lost;
    if (lost == gpu.rbegin()) return never;
    double tokens = shortest_prompt;
    if (lost != gpu.rend()) {
      const auto won = std::prev(lost);
      const double behind = lost->second - cpu_.at(lost->first), ahead = cpu_.at(won->first) - won->second;
      tokens = std::lerp(lost->first, won->first, behind / (behind + ahead));
    }
    // So near the crossover, neither is much faster.
    const bool is_usual = std::abs(tokens - usual_offload_batch) <= usual_offload_batch / 4.0;
    return is_usual ? usual_offload_batch : round_up(std::llround(tokens), 8);
  }

  /// Each step up must gain enough.
  int64_t best_ubatch(const Curve& gpu, int64_t crossover) const {
    const auto token_ns = [&](int64_t tokens) {
      return (tokens < crossover ? cpu_ : gpu).at(tokens) / static_cast<double>(tokens);
    };
    int64_t best = usual_ubatch;
    for (auto point = gpu.upper_bound(best); point != gpu.end(); ++point) {
      if (token_ns(best) > least_gain * token_ns(point->first)) best = point->first;
    }
    return best;
  }

  const Bench& bench_;
  const Environment& environment_;
  std::vector<std::string>& notes_;
  /// llama-server's is the model's own, unless the user names one.
  int64_t context_ = bench_.request().context > 0 ? bench_.request().context : trained_context(bench_.model());
  std::map<int64_t, Buffers> buffers_;  ///< By the micro-batch.
  Curve cpu_;
};

}  // namespace

Config survey_gpu(const Bench& bench, const Environment& environment, bool has_cpu_weights,
                  std::vector<std::string>& notes) {
  try {
    return Survey(bench, environment, notes).run(has_cpu_weights);
  } catch (const Error& error) {
    notes.push_back(fmt::format("the settings for the GPU stay as they are, since {}", error.what()));
    return {};
  }
}

}  // namespace tftune::llama
