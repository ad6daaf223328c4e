// The ops of ggml's that the plug-in serves. To add one, define its OpRow in a file and list it in table.cpp.
//
// ggml offers every node on the CPU, whatever buffers its tensors are in, except an RMS_NORM and a MUL that it fuses.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

struct OpRow {
  const char* op;  ///< As ggml_op_name() gives it. The numbers change between versions.
  /// The first source is a weight that the plug-in has taken, and perhaps packed. All else is read where it lies.
  bool has_weights;
  /// Asked only about nodes whose output is contiguous f32, and perhaps before they have data. ggml reserves no scratch
  /// of its own for a node that is served, so the answer must not change between planning a graph and running it.
  bool (*serves)(const Host& host, const Tensor& node);
  int64_t (*scratch_bytes)(const Host& host, const Context& context, const Tensor& node, int threads);
  /// Called on each of ggml's threads. If it throws an Error, all must, and the output becomes NaN.
  void (*run)(const Host& host, const Context& context, const Tensor& node, const LentThread& thread);
};

/// Decides from TFTUNE_GGML_OPS and the CPU which rows are wanted, and says which are not. Call it once, first.
void choose_rows(const CpuInfo& cpu);

/// For a row with weights, this decides whether they are taken; every product of a weight that was packed is served.
bool is_wanted(const OpRow& row);

/// The first row that serves the node, given whether its first source is taken; null if it stays with ggml.
const OpRow* row_for(const Host& host, const Tensor& node, bool takes_weights);

/// Whether a row of the node's op has weights.
bool op_has_weights(const Host& host, const Tensor& node);

/// A further source or parameter would be one that a newer ggml has added, and may change what the node means.
inline bool has_at_most(const Tensor& node, size_t sources, size_t parameters) {
  const auto is_set = [](auto value) { return value != decltype(value)(); };
  return std::ranges::none_of(std::span(node.sources).subspan(sources), is_set) &&
         std::ranges::none_of(std::span(node.parameters).subspan(parameters), is_set);
}

template <class Value>
std::span<const Value> values_in(const Host& host, const Tensor* tensor) {
  if (tensor == nullptr) return {};
  return {reinterpret_cast<const Value*>(tensor->data), host.bytes(tensor) / sizeof(Value)};
}

/// Lends a thread an object for as long as it lives. Without OpenMP or a pool, as in Ollama, ggml starts new threads
/// for every graph, and each then finds what an earlier one has left.
template <class Object>
class HandedDown {
 public:
  HandedDown() {
    for (std::atomic<Object*>& place : spare) {
      object_ = place.exchange(nullptr);
      if (object_ != nullptr) return;
    }
    object_ = new Object;
  }
  ~HandedDown() {
    for (std::atomic<Object*>& place : spare) {
      if (Object* none = nullptr; place.compare_exchange_strong(none, object_)) return;
    }
    delete object_;
  }
  HandedDown(const HandedDown&) = delete;
  HandedDown& operator=(const HandedDown&) = delete;

  Object& operator*() const { return *object_; }

 private:
  static inline std::array<std::atomic<Object*>, most_threads> spare{};
  Object* object_ = nullptr;
};

/// All threads want the same plan at the same moment, so each has a cache of its own in front of the context's, and one
/// for each caller. The plan is valid until this thread's next call.
template <class Key, class MakePlan>
const auto& plan_of_thread(const Key& key, const MakePlan& make_plan, int64_t most = PlanCacheLimits().entries) {
  thread_local const HandedDown<std::map<Key, decltype(make_plan())>> own;
  auto& plans = *own;
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (std::ssize(plans) >= most) plans.clear();
  return plans.emplace(key, make_plan()).first->second;
}

/// The plan_for(threads) for a row to run. OpenMP may give ggml fewer threads than it sized the scratch for, and their
/// plan may need more. `sizes` are the arguments of its scratch_bytes().
template <class PlanFor, class... Sizes>
const auto& plan_that_fits(const LentThread& thread, const PlanFor& plan_for, Sizes... sizes) {
  for (int threads = thread.count;; ++threads) {
    const auto& plan = plan_for(threads);
    if (plan.scratch_bytes(sizes...) <= std::ssize(thread.scratch) || threads >= most_threads) return plan;
  }
}

}  // namespace tftune::ggml
