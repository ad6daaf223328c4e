#include "tune/workload/model_jobs.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"

namespace tftune {

std::vector<Job> model_jobs(const Model& model, const Selection& selection) {
  const bool training = selection.purpose == "training";
  if (training && model.tensors.empty()) reject("a quantised model cannot be tuned --for training");
  const auto named = [&](const char* op) { return std::ranges::count(selection.ops, op) > 0; };
  // --op gemm or --op gemm_q1 applies that op to every layer, unless the model has layers of that op's weight type.
  const bool any_one_bit = std::ranges::any_of(model.linears, &Linear::one_bit);
  const bool any_float = !std::ranges::all_of(model.linears, &Linear::one_bit);

  std::vector<Job> jobs;
  const auto& typed = selection.batches;
  for (const int64_t batch : typed.empty() ? std::set<int64_t>{1, 8, 64, 512} : std::set(typed.begin(), typed.end())) {
    for (const Linear& linear : model.linears) {
      if (linear.head && batch > largest_head_batch && !training) continue;
      const auto add = [&](const char* op, std::map<std::string, std::string> attributes) {
        const Tunable& tunable = require_tunable(op);
        jobs.push_back({.tunable = &tunable,
                        .problem = {.dtype = tunable.op().spec().dtypes.front(),
                                    .shape = {{"m", {batch}}, {"n", {linear.n}}, {"k", {linear.k}}},
                                    .attributes = std::move(attributes),
                                    .cache = CacheState::cold},
                        .count = linear.count,
                        .group = fmt::format("batch {}", batch)});
      };
      // Weights that change at every step are not worth packing.
      if (!linear.one_bit || (named("gemm") && !any_float)) add("gemm", {{"b", training ? "transposed" : "packed"}});
      if (linear.one_bit || (named("gemm_q1") && !any_one_bit)) add("gemm_q1", {});
    }
  }
  if (!model.tensors.empty() && (selection.purpose != "inference" || named("adam"))) {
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
