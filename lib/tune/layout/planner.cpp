#include "tune/layout/planner.hpp"

#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "ops/permute/problem.hpp"
#include "runtime/context.hpp"
#include "tune/layout/reference.hpp"
#include "tune/measure/placement.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/confirm.hpp"
#include "tune/workload/job.hpp"

namespace tftune {
namespace {

/// The input, and two arrays that a chain's steps write in turn, as a runtime's arena would have them.
class ChainMemory {
 public:
  ChainMemory(int64_t floats, int threads) : pitch_(round_up(floats, 1024) + 21 * 16), memory_(4 * 3 * pitch_) {
    fill_random(elements_of<float>(memory_), 1, -1, 1, threads);
  }

  /// What step number `step` reads, and the step before it wrote.
  float* before(size_t step) const { return memory_.as<float>() + (step == 0 ? 0 : 1 + step % 2) * pitch_; }

  double time(const LayerCall& call, size_t step) const {
    return wall_timer([&] { call(before(step), before(step + 1)); })(1);
  }

  double time(const std::vector<const LayerCall*>& chain) const {
    return wall_timer([&] {
      for (size_t step = 0; step < chain.size(); ++step) (*chain[step])(before(step), before(step + 1));
    })(1);
  }

 private:
  int64_t pitch_;
  Buffer memory_;
};

struct TimedStep {
  LayerCall call;
  std::vector<double> times{};
};

/// A tensor's extents, and the layouts that it goes from and to.
using ConversionKey = std::pair<std::vector<int64_t>, LayoutPair>;

class NetworkPlanner {
 public:
  NetworkPlanner(const Context& context, const Network& network) : context_(context), network_(network) {
    result_.threads = context.threads();
    for (const NetworkOp& op : network.ops) {
      layers_.push_back(layer_of(op.problem));
      tensors_.push_back(input_dims(layers_.back()));
    }
    tensors_.push_back(output_dims(layers_.back()));
    for (const auto& dims : tensors_) largest_ = std::max(largest_, checked_elements(dims, "dims"));
  }

  NetworkPlan run(double seconds) {
    require_memory();
    const double start = steady_seconds();
    settle_threads(result_.threads);
    make_steps();
    LoadMeter meter;
    watch_threads(result_.threads, [&] {
      time_steps(start + 0.5 * seconds);
      choose_chains();
      check_chains();
      time_chains(start + seconds);
      return 0.0;
    });
    if (const Conditions conditions = meter.take(); conditions.disturbed())
      result_.notes.push_back("the plan is doubtful, since the machine was disturbed: " + to_string(conditions));
    return std::move(result_);
  }

 private:
  void require_memory() const {
    double needed = 3 * 4.0 * largest_;
    for (const LayerDescription& layer : layers_) needed += layer_state_bytes(layer);
    if (const double free = memory_allowance(devices_of(context_).machine(false), {}); needed > free) {
      fail(ErrorKind::out_of_memory, "the network needs {} of memory, and {} is free", format_bytes(needed),
           format_bytes(free));
    }
  }

  ChainMemory new_memory() const { return {largest_, result_.threads}; }

  std::map<std::string, TimedStep> checked_kernels(size_t index, const ChainMemory& memory) {
    const LayerDescription& layer = layers_[index];
    std::map<std::string, TimedStep> steps;
    for (const std::string& layout : timeable_layouts(context_.cpu(), layer)) {
      const LayerCall call = make_layer(context_, layer, layout, result_.threads);
      if (const auto fault = check_layer(layer, layout, call, memory.before(0), memory.before(1))) {
        result_.faults.push_back(fmt::format("op {} in {}: {}", index + 1, layout, *fault));
      } else {
        steps.emplace(layout, TimedStep{call});
      }
    }
    if (steps.empty()) {
      const auto reason = why_no_kernel(layer, plain_layouts(layer.dims.size()).front());
      fail(ErrorKind::unavailable, "op {}: {}", index + 1, reason ? *reason : result_.faults.back());
    }
    return steps;
  }

  /// The tensor at a boundary, with its layout on each side.
  ConversionKey conversion_at(size_t boundary, const LayoutPair& layouts) const {
    const std::string from = boundary > 0 ? layouts.first : network_.input_layout;
    const std::string to = boundary < layers_.size()        ? input_layout(layers_[boundary], layouts.second)
                           : network_.output_layout.empty() ? from
                                                            : network_.output_layout;
    return {tensors_[boundary], {from, to}};
  }

  std::vector<LayoutPair> pairs_at(size_t boundary) const {
    const std::map<std::string, TimedStep> end{{"", {}}};
    std::vector<LayoutPair> pairs;
    for (const auto& one : boundary > 0 ? kernels_[boundary - 1] : end) {
      for (const auto& other : boundary < kernels_.size() ? kernels_[boundary] : end) {
        pairs.emplace_back(one.first, other.first);
      }
    }
    return pairs;
  }

  void add_conversion(const ConversionKey& key) {
    const PermuteDescription description = layout_conversion(key.first, key.second.first, key.second.second);
    // Where only axes of extent 1 move, both layouts are the same bytes.
    const Walk walk = PermuteShape(description).walk;
    if (walk.axes.size() == 1 || conversions_.contains(key)) return;
    conversions_[key].call = [plan = PermutePlan(context_, description), size = static_cast<size_t>(walk.elements())](
                                 const float* in, float* out) { plan.run(std::span(in, size), std::span(out, size)); };
  }

  void make_steps() {
    const ChainMemory memory = new_memory();
    std::set<std::string> makers;
    for (size_t index = 0; index < layers_.size(); ++index) {
      kernels_.push_back(checked_kernels(index, memory));
      for (const auto& named : kernels_.back()) layouts_.insert(named.first);
      for (const std::string& maker : kernel_makers(layers_[index])) makers.insert(maker);
    }
    result_.kernels.assign(makers.begin(), makers.end());
    for (size_t boundary = 0; boundary < tensors_.size(); ++boundary) {
      for (const LayoutPair& pair : pairs_at(boundary)) add_conversion(conversion_at(boundary, pair));
    }
  }

  /// Layers run in the network's order, so that each finds the caches as the one before it leaves them. A layer with no
  /// kernel for the current layout runs in another layout.
  void time_steps(double deadline) {
    const ChainMemory memory = new_memory();
    std::vector<std::string> order(layouts_.begin(), layouts_.end());
    for (int round = 0; round < least_rounds || steady_seconds() < deadline; ++round) {
      std::ranges::shuffle(order, random_);
      settle_threads(result_.threads);
      for (const std::string& layout : order) {
        for (size_t index = 0; index < kernels_.size(); ++index) {
          auto& steps = kernels_[index];
          TimedStep& step = steps.contains(layout) ? steps.at(layout) : steps.rbegin()->second;
          step.times.push_back(memory.time(step.call, index));
        }
      }
      for (auto& [key, step] : conversions_) {
        memory.time(step.call, 0);
        step.times.push_back(memory.time(step.call, 1));
      }
    }
    for (const auto& steps : kernels_) {
      auto& costs = result_.costs.layers.emplace_back();
      for (const auto& [layout, step] : steps) costs[layout] = median(step.times);
    }
    for (size_t boundary = 0; boundary < tensors_.size(); ++boundary) {
      auto& costs = result_.costs.conversions.emplace_back();
      for (const LayoutPair& pair : pairs_at(boundary)) {
        const auto found = conversions_.find(conversion_at(boundary, pair));
        if (found != conversions_.end()) costs[pair] = median(found->second.times);
      }
    }
  }

  void add_chain(const std::string& name, const std::vector<std::string>& layouts) {
    TimedChain chain{.name = name, .layouts = layouts, .predicted_ns = result_.costs.total(layouts)};
    std::vector<const LayerCall*>& calls = chain_calls_.emplace_back();
    for (size_t index = 0; index <= layouts.size(); ++index) {
      const LayoutPair pair = ChainCosts::pair_at(layouts, index);
      const ConversionKey key = conversion_at(index, pair);
      if (const auto found = conversions_.find(key); found != conversions_.end()) {
        calls.push_back(&found->second.call);
        chain.conversions.push_back(
            {index, key.second.first, key.second.second, result_.costs.conversions[index].at(pair)});
      }
      if (index < layouts.size()) calls.push_back(&kernels_[index].at(layouts[index]).call);
    }
    result_.chains.push_back(std::move(chain));
  }

  void choose_chains() {
    add_chain("planned", result_.costs.cheapest());
    std::vector<std::string> uniform = plain_layouts(tensors_.front().size());
    uniform.push_back(blocked_layout(context_.cpu()));
    for (const std::string& layout : uniform) {
      const auto lacking = std::ranges::find_if(kernels_, [&](const auto& steps) { return !steps.contains(layout); });
      if (lacking == kernels_.end()) {
        add_chain("all-" + layout, std::vector(layers_.size(), layout));
      } else if (layout == uniform[0] || layout == uniform[1]) {
        const size_t index = lacking - kernels_.begin();
        result_.notes.push_back(fmt::format("no all-{}: op {}: {}", layout, index + 1,
                                            why_no_kernel(layers_[index], layout).value_or("its result is wrong")));
      }
    }
  }

  /// Each kernel was already checked against its reference. Comparing whole chains checks that the steps fit together.
  void check_chains() {
    const ChainMemory memory = new_memory();
    const std::vector<int64_t> indices = sample_indices(checked_elements(tensors_.back(), "dims"), 4 * kibi);
    std::vector<float> planned;
    for (size_t side = 0; side < chain_calls_.size(); ++side) {
      const TimedChain& chain = result_.chains[side];
      memory.time(chain_calls_[side]);
      const std::string layout = conversion_at(layers_.size(), {chain.layouts.back(), ""}).second.second;
      double size = 0;
      double error = 0;
      for (size_t at = 0; at < indices.size(); ++at) {
        const float got =
            memory.before(chain_calls_[side].size())[place_in_layout(layout, tensors_.back(), indices[at])];
        if (side == 0) planned.push_back(got);
        size += std::abs(planned[at]);
        error += std::abs(got - planned[at]);
      }
      if (side > 0 && !(error <= 1e-3 * size)) {
        result_.faults.push_back(fmt::format("the planned chain's output differs from that of {}", chain.name));
      }
    }
  }

  void time_chains(double deadline) {
    PairedSamples samples;
    for (int block = 0; block < least_blocks; ++block) {
      const ChainMemory memory = new_memory();
      const double end = steady_seconds() + (deadline - steady_seconds()) / (least_blocks - block);
      memory.time(chain_calls_.front());
      samples.start_block();
      do {
        settle_threads(result_.threads);
        // A uniform chain that is the plan needs no time of its own.
        const auto is_plan = [&](size_t side) { return side > 0 && chain_calls_[side] == chain_calls_.front(); };
        std::vector<double> times = shuffled_round(chain_calls_.size(), random_, [&](size_t side) {
          return is_plan(side) ? 0 : memory.time(chain_calls_[side]);
        });
        for (size_t side = 0; side < times.size(); ++side) {
          if (is_plan(side)) times[side] = times.front();
        }
        samples.add_round(std::move(times));
      } while (steady_seconds() < end);
    }
    for (size_t side = 0; side < result_.chains.size(); ++side) {
      result_.chains[side].measured_ns = median(samples.times(side));
      result_.chains[side].ratio = samples.ratio(0, side);
    }
  }

  const Context& context_;
  const Network& network_;
  std::vector<LayerDescription> layers_;
  std::vector<std::vector<int64_t>> tensors_;  ///< The extents before each layer, and after the last.
  int64_t largest_ = 0;
  std::vector<std::map<std::string, TimedStep>> kernels_;  ///< For each layer, by layout.
  std::set<std::string> layouts_;
  std::map<ConversionKey, TimedStep> conversions_;
  std::vector<std::vector<const LayerCall*>> chain_calls_;  ///< For each of result_.chains.
  std::mt19937_64 random_{std::random_device()()};
  NetworkPlan result_;
};

}  // namespace

NetworkPlan plan_network(const Context& context, const Network& network, double seconds) {
  return NetworkPlanner(context, network).run(seconds);
}

}  // namespace tftune
