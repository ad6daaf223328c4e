#include "tune/workload/model_jobs.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"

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

}  // namespace

std::vector<Job> model_jobs(const Model& model, const Selection& selection) {
  const bool training = selection.purpose == "training";
  if (training && model.quantised) reject("a quantised model cannot be tuned --for training");
  const auto named = [&](const char* op) { return std::ranges::count(selection.ops, op) > 0; };
  // --op gemm or --op gemm_q1 applies that op to every layer, unless the model has layers of that op's weight type.
  const bool any_one_bit = std::ranges::any_of(model.linears, &Linear::one_bit);
  const bool any_float = !std::ranges::all_of(model.linears, &Linear::one_bit);

  std::vector<Job> jobs;
  const auto& typed = selection.batches;
  for (const int64_t batch : typed.empty() ? std::set<int64_t>{1, 8, 64, 512} : std::set(typed.begin(), typed.end())) {
    for (const Linear& linear : model.linears) {
      if (linear.head && batch > largest_head_batch && !training) continue;
      const LayerCalls calls = calls_at(linear, batch);
      const auto add = [&](const char* op, std::map<std::string, std::string> attributes) {
        const Tunable& tunable = require_tunable(op);
        jobs.push_back({.tunable = &tunable,
                        .problem = {.dtype = tunable.op().spec().dtypes.front(),
                                    .shape = {{"m", {calls.rows}}, {"n", {linear.n}}, {"k", {linear.k}}},
                                    .attributes = std::move(attributes),
                                    .cache = CacheState::cold},
                        .count = calls.count,
                        .group = fmt::format("batch {}", batch)});
      };
      // Weights that change at every step are not worth packing.
      if (!linear.one_bit || (named("gemm") && !any_float)) add("gemm", {{"b", training ? "transposed" : "packed"}});
      if (linear.one_bit || (named("gemm_q1") && !any_one_bit)) add("gemm_q1", {});
    }
  }
  if (!model.quantised && (selection.purpose != "inference" || named("adam"))) {
    int64_t total = 0;
    for (const int64_t size : model.tensors) total = std::min(total + size, max_elements + 1);
    jobs.push_back(
        {.tunable = &require_tunable("adam"),
         .problem = {.shape = {{"n", {total}}, {"tensors", {std::ssize(model.tensors)}}}, .cache = CacheState::cold},
         .parts = model.tensors,
         .group = "optimizer step"});
  }
  return jobs;
}

}  // namespace tftune
