
#include <algorithm>
#include <bit>

#include "base/memory.hpp"
#include "machine/cpu.hpp"
#include "ops/elementwise/strategy.hpp"
#include "ops/permute/problem.hpp"

namespace tftune {
namespace {

std::vector<KnobSpec> permute_knobs() {
  std::vector<KnobSpec> knobs{
      {"block_bytes", "CPU: bytes that a thread takes at a time"},
      {"run_bytes", "CPU: the least bytes of a block that are adjacent in the output"},
      {"stores", "CPU: direct; staged in L1 and written in order; or streaming, which is staged and past the caches"},
      {"prefetch", "CPU: 1 fetches the next block's input while a block is moved"},
      {"threads", "CPU: threads to use"}};
  std::ranges::copy(vulkan::elementwise_knobs(), std::back_inserter(knobs));
  return knobs;
}

Config default_cpu_permute(const CpuInfo& cpu, const Problem& problem, const Walk& walk, int element_bytes) {
  const int64_t bytes = walk.elements() * element_bytes;
  const int threads = threads_for(cpu, problem.threads, 0.05 * bytes);
  const int64_t l2_bytes = core_cache_bytes(cpu, 2);
  // An output that can stay cached is left there for its reader. Only part of a shared cache is available.
  const bool cached =
      problem.cache == CacheState::hot && 2 * bytes <= std::max(threads * l2_bytes, total_cache_bytes(cpu) / 4);
  // This block and the next lie in L2 together, with strides that use only some of its sets.
  const int64_t block = std::clamp(std::min(l2_bytes / 8, bytes / (4 * threads)), 16 * kibi, 128 * kibi);
  // Streamed whole lines cost the same in any order, so short runs of the output make room for long ones of the input.
  const bool whole_lines = walk.axes.front().extent * element_bytes % cache_line_bytes == 0;
  return {{"block_bytes", static_cast<int64_t>(std::bit_floor<uint64_t>(block))},
          {"run_bytes", !cached && whole_lines ? 256 : 1024},
          {"stores", cached ? "direct" : "streaming"},
          {"prefetch", cached ? 0 : 1},
          {"threads", threads}};
}

class PermuteOp final : public Op {
 public:
  PermuteOp()
      : Op({.name = "permute",
            .summary = "A copy of a tensor with its axes in another order",
            .devices = {"cpu", "gpu"},
            .dtypes = {"f32", "f64", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"},
            .dimensions = {{"dims", "the input's extents", {}, max_tensor_rank}},
            .attributes = {{"perm", "the new order, as NCHW:NHWC or 0231; by default the second axis moves last", {}}},
            .knobs = permute_knobs()}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const PermuteDescription description = permute_description(problem);
    const Walk walk = PermuteShape(description).walk;
    const int bytes = description.element_bytes;
    return on_gpu(problem) ? vulkan::default_elementwise_config(gpu_of(machine, problem), walk, bytes)
                           : default_cpu_permute(machine.cpu, problem, walk, bytes);
  }

  std::vector<std::string> describe(bool gpu, const Chooser& choose) const override {
    const int64_t batch = gpu ? 64 : 8;
    const Config config = choose({.shape = {{"dims", {batch, 256, 56, 56}}}});
    return {fmt::format("at {}x256x56x56, NCHW to NHWC: {}", batch, to_string(config))};
  }

 private:
  /// Types of one size share their entries, and so do all spellings of one order.
  void normalize(Problem& problem) const override {
    const Problem key = PermuteShape(permute_description(problem)).problem;
    problem.dtype = key.dtype;
    problem.attributes = key.attributes;
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    if (!on_gpu(problem)) {
      if (auto reason = outside_range(config, "block_bytes", 64, 4 * mebi)) return reason;
      if (auto reason = outside_range(config, "run_bytes", 1, 64 * kibi)) return reason;
      if (auto reason = outside_range(config, "prefetch", 0, 1)) return reason;
      return not_among(config, "stores", {"direct", "staged", "streaming"});
    }
    const PermuteDescription description = permute_description(problem);
    return vulkan::check_elementwise_knobs(gpu_of(machine, problem), PermuteShape(description).walk,
                                           description.element_bytes, config);
  }
};

}  // namespace

const Op& permute_op() {
  static const PermuteOp op;
  return op;
}

}  // namespace tftune
