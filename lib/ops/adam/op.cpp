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
            .dtypes = {"f32", "bf16", "f16"},
            .dimensions = {{"n", "parameters, over all tensors"}, {"tensors", "tensors in the list", 1}},
            .attributes = {{"state",
                            "who holds m and v: the caller (AdamPlan, GpuAdamPlan) or the library (AdamOptimizer)",
                            {"caller", "owned"}},
                           {"master",
                            "for 16-bit weights: f32 keeps them and the moments in fp32 too; none, the default for "
                            "bf16, does not",
                            {}}},
            .knobs = {{.name = "block",
                       .meaning = "elements that a thread takes at a time; a multiple of 16",
                       .scales = true},
                      {"prefetch", "cache lines to prefetch ahead; 0 leaves it to the hardware"},
                      {"unroll", "cache lines an iteration: 1, 2 or 4"},
                      {"threads", "threads to use"},
                      {"layout", "owned state only: m and v separate, or interleaved a cache line at a time"},
                      {"workgroup", "GPU, in place of the above: threads in a workgroup"},
                      {"items", "GPU: accesses of four elements that a thread makes to each array"}}}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem))
      return {{"workgroup", vulkan::workgroup_up_to(gpu_of(machine, problem), 256)},
              {"items", problem.dtype == "f32" ? 1 : 2}};
    const int64_t n = dimension(problem, "n");
    // With cached data, the divide unit limits a step to about one cycle per element.
    const int threads = threads_for(machine.cpu, problem.threads, 0.4 * n);
    // Eight blocks per thread balance the load, and claiming a block costs as much as a few dozen elements.
    const int64_t block = std::clamp<int64_t>(std::bit_floor<uint64_t>(n / (8 * threads)), 2 * kibi, 64 * kibi);
    const bool in_l2 = problem.cache == CacheState::hot &&
                       adam_element_bytes(problem) * n <= threads * core_cache_bytes(machine.cpu, 2);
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
    const bool fp32 = problem.dtype == "f32";
    const auto master = problem.attributes.try_emplace("master", problem.dtype == "bf16" ? "none" : "f32").first;
    if (master->second != "f32" && (master->second != "none" || problem.dtype != "bf16"))
      reject("adam: master must be f32, or for bf16 none; got '{}' for {}", master->second, problem.dtype);
    if (fp32) problem.attributes.erase(master);
    // A list in fp32 is tuned as the optimizer runs it. The optimizer has no other type.
    if (!fp32 && problem.attributes.at("state") == "owned") reject("adam: state=owned is for f32 only");
    if (fp32 && tensors > 1) problem.attributes["state"] = "owned";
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
