#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "machine/cpu.hpp"
#include "ops/adam/schedule.hpp"
#include "ops/elementwise/strategy.hpp"
#include "problem/thresholds.hpp"

namespace tftune {
namespace {

class AdamOp final : public Op {
 public:
  AdamOp()
      : Op({.name = "adam",
            .summary = "One fused step of Adam or AdamW",
            .devices = {"cpu", "gpu"},
            .dtypes = {"f32"},
            .dimensions = {{"n", "parameters, over all tensors"}, {"tensors", "tensors in the list", 1}},
            .attributes = {{"state",
                            "who holds m and v: the caller (AdamPlan, GpuAdamPlan) or the library (AdamOptimizer)",
                            {"caller", "owned"}}},
            .knobs = {{"block", "elements that a thread takes at a time; a multiple of 16"},
                      {"prefetch", "cache lines to prefetch ahead; 0 leaves it to the hardware"},
                      {"unroll", "cache lines an iteration: 1, 2 or 4"},
                      {"threads", "threads to use"},
                      {"layout", "owned state only: m and v separate, or interleaved a cache line at a time"},
                      {"workgroup", "GPU, in place of the above: threads in a workgroup"},
                      {"items", "GPU: 16-byte accesses that a thread makes to each array"}}}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return {{"workgroup", vulkan::workgroup_up_to(gpu_of(machine, problem), 256)}, {"items", 1}};
    const int64_t n = dimension(problem, "n");
    // With cached data, the divide unit limits a step to about one cycle per element.
    const int threads = threads_for(machine.cpu, problem.threads, 0.4 * n);
    // Eight blocks per thread balance the load, and claiming a block costs as much as a few dozen elements.
    const int64_t block = std::clamp<int64_t>(std::bit_floor<uint64_t>(n / (8 * threads)), 2 * kibi, 64 * kibi);
    const bool in_l2 = problem.cache == CacheState::hot && 16 * n <= threads * core_cache_bytes(machine.cpu, 2);
    Config config{{"block", block}, {"prefetch", in_l2 ? 0 : 16}, {"unroll", 2}, {"threads", threads}};
    if (problem.attributes.at("state") == "owned") config["layout"] = "separate";
    return config;
  }

  std::vector<std::string> describe(bool gpu, const Chooser& choose) const override {
    if (gpu) return {};
    return {"at 16Mi elements: " + to_string(choose({.shape = {{"n", {16 * mebi}}}})), threads_pay_from(choose)};
  }

 private:
  void normalize(Problem& problem) const override {
    const int64_t tensors = dimension(problem, "tensors");
    if (tensors > dimension(problem, "n")) {
      reject("adam: {} tensors cannot share n={} elements", tensors, dimension(problem, "n"));
    }
    if (tensors > 1) problem.attributes["state"] = "owned";  // Only the optimizer takes a list.
    if (on_gpu(problem)) problem.attributes["state"] = "caller";
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    if (on_gpu(problem)) return vulkan::check_workgroup_knobs(gpu_of(machine, problem), config, 8);
    if (auto reason = outside_range(config, "block", adam_line, gibi, adam_line)) return reason;
    if (auto reason = outside_range(config, "prefetch", 0, 1024)) return reason;
    if (auto reason = not_among(config, "unroll", {1, 2, 4})) return reason;
    return config.contains("layout") ? not_among(config, "layout", {"separate", "interleaved"}) : std::nullopt;
  }
};

}  // namespace

const Op& adam_op() {
  static const AdamOp op;
  return op;
}

}  // namespace tftune
