// ggml offers the plug-in a node as it starts, but gives no sign when it ends, and does not offer the nodes that it
// fuses. Its first thread does ask the plan's abort callback after each step, so the timer stands in front of that.
#include "bindings/ggml/explain.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "bindings/ggml/shares.hpp"

namespace tftune::ggml {
namespace {

bool is_product(const Host& host, const Tensor& node) {
  return host.is_op(node, "MUL_MAT") || host.is_op(node, "MUL_MAT_ID");
}

/// Caches and activations come to a product as views, or as the results of other nodes.
bool multiplies_weights(const Host& host, const Tensor& node) {
  return is_product(host, node) && host.is_op(*node.sources[0], "NONE");
}

bool is_empty_node(const Tensor* node) { return std::ranges::count(node->extents, 0) > 0; }

Step step_of(const Host& host, const Tensor& node, bool served) {
  Step step{.op = host.op_name(node.op), .served = served};
  if (is_product(host, node)) {
    step.kind = host.type_name(node.sources[0]->type);
    step.note = multiplies_weights(host, node) ? "weights" : "cache or activations";
  } else if (step.op == "FLASH_ATTN_EXT") {
    step.kind = host.type_name(node.sources[1]->type);
    step.note = "cache";
  } else if (step.op == "UNARY" || step.op == "GLU") {
    step.kind = host.op_kind(&node);
  }
  return step;
}

/// The rows of the first product with weights. Later ones may have only the tokens whose logits are wanted.
int64_t tokens_of(const Host& host, std::span<Tensor* const> nodes) {
  const auto found = std::ranges::find_if(nodes, [&](const Tensor* node) { return multiplies_weights(host, *node); });
  if (found == nodes.end()) return 0;
  const auto& extents = (*found)->extents;
  return (host.is_op(**found, "MUL_MAT") ? extents[1] : 1) * extents[2] * extents[3];
}

/// Follows one run of a graph on its first thread, and leaves the plan as it found it.
class GraphTimer {
 public:
  GraphTimer(const Host& host, const ThreadPool& pool)
      : host_(host),
        plan_(*pool.plan),
        hosts_callback_(plan_.abort_callback),
        left_(host.graph_nodes(pool.graph), host.graph_node_count(pool.graph)),
        tokens_(tokens_of(host, left_)) {
    plan_.abort_callback = after_step;
  }

  void start(const Tensor& node, bool served) {
    charge();  // The wait for the other threads belongs to the step before.
    left_ = {std::ranges::find(left_, &node), left_.end()};
    if (!left_.empty()) left_ = left_.subspan(1);
    seconds_ = &times_[step_of(host_, node, served)];
    compute_flag_ = node.flags & compute_flag;
    was_offered_ = true;
  }

  static bool follows(const GraphPlan& plan) { return plan.abort_callback == after_step; }

  static thread_local std::optional<GraphTimer> running;

 private:
  using Clock = std::chrono::steady_clock;

  static bool after_step(void* hosts_data) {
    GraphTimer& timer = *running;
    timer.finish_step();
    const bool aborts = timer.hosts_callback_ != nullptr && timer.hosts_callback_(hosts_data);
    if (aborts || !timer.has_work_left()) {
      timer.plan_.abort_callback = timer.hosts_callback_;
      add_graph(timer.tokens_, timer.times_);
      running.reset();
    }
    return aborts;
  }

  void charge() {
    const Clock::time_point now = Clock::now();
    if (seconds_ != nullptr) *seconds_ += std::chrono::duration<double>(now - since_).count();
    since_ = now;
  }

  /// Whether ggml's loop stops at the node.
  bool is_step(const Tensor* node) const {
    return !host_.is_view(*node) && (node->flags & compute_flag_) == compute_flag_;
  }

  bool has_work_left() const {
    return std::ranges::any_of(left_, [&](const Tensor* node) { return is_step(node) && !is_empty_node(node); });
  }

  /// A step that was not offered is an empty node, or two nodes that ggml has fused.
  void finish_step() {
    if (!std::exchange(was_offered_, false)) {
      auto next = std::ranges::find_if(left_, [&](const Tensor* node) { return is_step(node); });
      const Tensor* const first = *next++;  // There is one, or the timer would have ended.
      if (!is_empty_node(first) && next != left_.end())
        seconds_ = &times_[{.op = host_.op_name(first->op), .kind = "and", .note = host_.op_name((*next++)->op)}];
      left_ = {next, left_.end()};
    }
    charge();
  }

  const Host& host_;
  GraphPlan& plan_;
  bool (*const hosts_callback_)(void*);
  std::span<Tensor* const> left_;  ///< The nodes that ggml has yet to reach.
  const int64_t tokens_;
  StepTimes times_;
  double* seconds_ = nullptr;  ///< Of the latest step.
  Clock::time_point since_;
  int32_t compute_flag_ = 0;  ///< Zero in a ggml that has no such flag.
  bool was_offered_ = false;
};

thread_local std::optional<GraphTimer> GraphTimer::running;

}  // namespace

void start_timing(const Host& host, const ComputeThread& thread, const Tensor& node, bool served) {
  if (thread.index != 0) return;
  const auto& pool = *static_cast<const ThreadPool*>(thread.pool);
  if (!GraphTimer::running || !GraphTimer::follows(*pool.plan)) {
    if (pool.plan == nullptr || pool.plan->scratch != thread.scratch ||
        pool.plan->scratch_bytes != thread.scratch_bytes) {
      static std::once_flag said;
      std::call_once(said, say, fmt::format("cannot time graphs: ggml {} has unknown thread pools", host.version()));
      return;
    }
    GraphTimer::running.emplace(host, pool);
  }
  GraphTimer::running->start(node, served);
}

}  // namespace tftune::ggml
