#include <algorithm>
#include <bit>
#include <numeric>

#include "machine/cpu.hpp"
#include "ops/adam/advice.hpp"
#include "ops/adam/kernels.hpp"
#include "ops/adam/tune/shared.hpp"
#include "ops/list.hpp"
#include "tune/measure/trial.hpp"
#include "tune/measure/trial_device.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

/// `tensors` sizes of at least 1 that sum to n, in the proportions of `parts`.
std::vector<int64_t> tensor_sizes(const Problem& problem, std::span<const int64_t> parts) {
  const int64_t n = dimension(problem, "n");
  const int64_t tensors = dimension(problem, "tensors");
  const double whole = std::accumulate(parts.begin(), parts.end(), 0.0);
  if (std::ssize(parts) == tensors && whole == static_cast<double>(n)) return {parts.begin(), parts.end()};
  std::vector<int64_t> sizes(tensors);
  for (int64_t tensor = 0; tensor < tensors; ++tensor) {
    sizes[tensor] = std::ssize(parts) == tensors ? 1 + static_cast<int64_t>(parts[tensor] / whole * (n - tensors))
                                                 : even_part(n, tensors, tensor).size();
  }
  *std::ranges::max_element(sizes) += n - std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  return sizes;
}

class AdamTunable final : public Tunable {
 public:
  const Op& op() const override { return adam_op(); }

  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base) const override {
    std::vector<Problem> problems;
    const auto add = [&](Shape shape) { problems.push_back(with_shape(base, std::move(shape))); };
    if (on_gpu(base)) {
      // One tensor in the cache and one far past it, and a list of GPT-2's size.
      for (const int64_t n : {64 * kibi, mebi}) add({{"n", {n}}});
      if (vulkan::on_hardware_gpu(machine, base)) {
        add({{"n", {64 * mebi}}});
        add({{"n", {120 * mebi}}, {"tensors", {150}}});
      }
      return problems;
    }
    // From half of L1 to twice what all caches hold, at 16 bytes an element.
    const int64_t in_dram = std::max<int64_t>(16 * mebi, total_cache_bytes(machine.cpu) / 8);
    for (int64_t n = kibi; n < 4 * in_dram; n *= 4) add({{"n", {n}}});
    if (!base.attributes.contains("state")) {
      for (const int64_t n : {mebi, in_dram}) add({{"n", {n}}, {"tensors", {64}}});
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return {{"workgroup", {64, 128, 256, 512, 1024}}, {"items", {1, 2, 4}}};
    Knob block{"block", {}};
    // One thread runs the whole list as one block.
    for (int64_t size = 512; problem.threads > 1 && size <= std::min(mebi, dimension(problem, "n") / 2); size *= 2) {
      block.values.emplace_back(size);
    }
    std::vector<Knob> knobs{
        block, {"prefetch", {0, 4, 8, 16, 32, 64}}, {"unroll", {1, 2, 4}}, threads_knob(machine, problem)};
    if (problem.attributes.at("state") == "owned") knobs.push_back({"layout", {"separate", "interleaved"}});
    return knobs;
  }

  /// The usual rule: the smaller of a preset and the largest power of two whose three arrays fit L2; four lines of
  /// prefetch; interleaved moments; no blocks under 4096 elements.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return {{{"workgroup", 64}, {"items", 1}}};  // 16 bytes a thread, in groups of 64.
    const int64_t fits_l2 = std::clamp<int64_t>(std::bit_floor<uint64_t>(cache_bytes(machine.cpu, 2) / 12), 64, 16384);
    std::vector<Config> rules;
    for (const int64_t preset : {1024, 512, 2048, 8192}) {
      rules.push_back({{"block", dimension(problem, "n") < 4096 ? 4096 : std::min(preset, fits_l2)}, {"prefetch", 4}});
      if (problem.attributes.at("state") == "owned") rules.back()["layout"] = "interleaved";
    }
    return rules;
  }

  Work work(const Problem& problem) const override {
    return {.bytes = adam_traffic_bytes(problem) * dimension(problem, "n"),
            .flops = on_gpu(problem) ? 0 : 12.0 * dimension(problem, "n")};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return vulkan::gpu_footprint_bytes(problem, gpu_adam_bytes(problem));
    const double tensors = dimension(problem, "tensors");
    const double bytes = adam_element_bytes(problem) * (dimension(problem, "n") + 10 * adam_line * tensors);
    return bytes * rotation_copies(machine.cpu, problem, bytes) + 128 * tensors;
  }

  Problem slice(const Problem& problem, double fraction) const override {
    Problem part = problem;
    part.shape["n"] = {
        std::max(dimension(problem, "tensors"), static_cast<int64_t>(dimension(problem, "n") * fraction))};
    part.cache = CacheState::cold;  // The whole problem exceeds every cache, so its slice must run cold too.
    return part;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> parts) const override {
    if (on_gpu(problem)) return open_gpu_adam_trial(context, problem, tensor_sizes(problem, parts));
    return open_cpu_adam_trial(context, problem, tensor_sizes(problem, parts));
  }

  std::vector<std::string> advice(const Context& context, const Choice& choice) const override {
    return on_gpu(choice.problem) ? std::vector<std::string>() : adam_advice(context, choice);
  }
};

}  // namespace

const Tunable& adam_tunable() {
  static const AdamTunable tunable;
  return tunable;
}

}  // namespace tftune
