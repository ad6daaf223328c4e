#include "tune/workload/model_jobs.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "ops/matmul/packed_product.hpp"
#include "tune/workload/attention_jobs.hpp"

namespace tftune {
namespace {

struct LayerCalls {
  int64_t rows;
  int64_t count;
};

/// A router is taken to spread the rows evenly. With fewer rows than experts, some experts get one row and the rest
/// are not called.
LayerCalls calls_at(const Linear& linear, int64_t batch) {
  if (linear.experts_used == linear.experts || batch < 1) return {batch, linear.count};
  const auto experts = static_cast<double>(linear.experts);
  const double rows_each = static_cast<double>(batch) * static_cast<double>(linear.experts_used) / experts;
  const double count = static_cast<double>(linear.count) * std::min(rows_each, 1.0);
  return {std::max<int64_t>(std::llround(rows_each), 1), std::max<int64_t>(std::llround(count), 1)};
}

bool names_op(const Selection& selection, const std::string& op) { return std::ranges::count(selection.ops, op) > 0; }

/// The op for the layer's own type of weights.
std::string own_op(const Model& model, const Linear& linear, const Selection& selection) {
  // fp32 would take 28 times the memory of 1-bit weights, so no program converts those.
  if (linear.format == "q1_0" || selection.attributes.contains("weights") || selection.dtype == "bf16") return "matmul";
  const bool in_fp32 = (selection.dtype == "f32" || names_op(selection, "gemm")) && !names_op(selection, "matmul");
  // In llama.cpp, matmul also runs fp32 weights.
  return (linear.format.empty() && model.gguf.empty()) || in_fp32 || selection.purpose == "training" ? "gemm"
                                                                                                     : "matmul";
}

Job layer_job(const Model& model, const Linear& linear, const std::string& op, int64_t batch, bool training) {
  LayerCalls calls = calls_at(linear, batch);
  Problem problem{.dtype = "f32", .shape = {{"n", {linear.n}}, {"k", {linear.k}}}, .cache = CacheState::cold};
  // Weights that change at every step are not worth packing.
  if (op == "gemm") problem.attributes["b"] = training ? "transposed" : "packed";
  if (op == "matmul") {
    problem.attributes["weights"] = !linear.format.empty() ? linear.format : model.gguf.empty() ? "bf16" : "f32";
    if (linear.format == "bf16" && model.gguf.empty()) problem.dtype = "bf16";
    if (linear.experts > 1 && batch > 0) {
      const ExpertLoad load = expert_load(batch, linear.experts, linear.experts_used);
      problem.shape["batch"] = {load.experts};
      calls = {load.rows, std::max<int64_t>(linear.count / linear.experts, 1)};
    }
  }
  problem.shape["m"] = {calls.rows};
  return {.tunable = &require_tunable(op), .problem = problem, .count = static_cast<double>(calls.count)};
}

}  // namespace

bool plugin_packs(const CpuInfo& cpu, const Problem& problem, const Format& format) {
  constexpr int64_t least_vocabulary = 30000;  // The plug-in goes by the output layer's name.
  const bool arm = has_extension(cpu, "asimddp");
  // ggml's kernels for AMX do not take experts.
  const bool amx = has_extension(cpu, "amx_tile") && !problem.shape.contains("batch");
  const bool repacked =
      ((arm || has_extension(cpu, "avx2")) && is_among(format, {"q4_0", "q4_k", "iq4_nl", "mxfp4"})) ||
      ((arm || amx) && is_among(format, {"q8_0", "q6_k", "q5_k"})) || (amx && is_among(format, {"iq4_xs", "f16"}));
  return dimension(problem, "n") >= 64 &&
         (repacked || (dimension(problem, "n") < least_vocabulary && slow_in_place(cpu, problem.threads, format)));
}

std::vector<Job> model_jobs(const Model& model, const Selection& selection) {
  const bool training = selection.purpose == "training";
  if (training && model.quantised) reject("a quantised model cannot be tuned --for training");
  std::set<std::string> own_ops;
  for (const Linear& linear : model.linears) own_ops.insert(own_op(model, linear, selection));
  std::vector<Job> jobs;
  const auto& typed = selection.batches;
  for (const int64_t batch : typed.empty() ? std::set<int64_t>{1, 8, 64, 512} : std::set(typed.begin(), typed.end())) {
    const size_t first = jobs.size();
    for (const Linear& linear : model.linears) {
      if (linear.head && batch > largest_head_batch && !training) continue;
      for (const std::string op : {"gemm", "matmul"}) {
        // An op that the selectors ask for applies to every layer, unless the model has layers of its type.
        if (op == own_op(model, linear, selection) || (names_op(selection, op) && !own_ops.contains(op)))
          jobs.push_back(layer_job(model, linear, op, batch, training));
      }
    }
    // The op has no backward pass.
    if (!training || names_op(selection, "attention"))
      std::ranges::move(attention_jobs(model.attention, batch, selection.context), std::back_inserter(jobs));
    for (Job& job : std::span(jobs).subspan(first)) job.group = fmt::format("batch {}", batch);
  }
  // llama.cpp trains only in fp32, so any other GGUF is for inference.
  const bool in_fp32 = std::ranges::all_of(model.linears, [](const Linear& one) { return one.format.empty(); });
  const bool may_train = training || (selection.purpose != "inference" && (model.gguf.empty() || in_fp32));
  if (!model.quantised && (may_train || names_op(selection, "adam"))) {
    int64_t total = 0;
    for (const int64_t size : model.tensors) total = std::min(total + size, max_elements + 1);
    Problem problem{.shape = {{"n", {total}}, {"tensors", {std::ssize(model.tensors)}}}, .cache = CacheState::cold};
    // 16-bit weights train in mixed precision, unless the caller chooses otherwise.
    if (!model.linears.empty() && !model.linears.front().format.empty()) {
      problem.dtype = model.linears.front().format;
      problem.attributes["master"] = "f32";
    }
    jobs.push_back(
        {.tunable = &require_tunable("adam"), .problem = problem, .parts = model.tensors, .group = "optimizer step"});
  }
  return jobs;
}

}  // namespace tftune
