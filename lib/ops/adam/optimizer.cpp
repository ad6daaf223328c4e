// AdamOptimizer: groups, handles and the moments of each tensor, around one AdamSchedule.
#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "ops/adam/advice.hpp"
#include "ops/adam/schedule.hpp"

namespace tftune {

/// One tensor's m and v.
struct AdamMoments {
  /// Zeros.
  AdamMoments(const AdamStateLayout& wanted, int threads) : layout(wanted), memory(layout.floats() * sizeof(float)) {
    zero(memory, memory.bytes() < mebi ? 1 : threads);
  }

  float* m() const { return memory.as<float>(); }
  float* v() const { return m() + layout.v_start(); }

  AdamStateLayout layout;
  Buffer memory;
};

struct AdamSlot {
  int group;
  int64_t size;
  std::optional<AdamMoments> moments{};
  int64_t steps = 0;
  int64_t last_used = 0;  ///< The optimizer's count of steps when this tensor was last stepped or imported.
  int64_t last_seen = 0;  ///< The optimizer's `attempts` when this tensor was last listed; detects duplicates.
  size_t task = 0;        ///< Its place in the schedule, if it has moments.
};

namespace {

/// Between two pairs of moments of one size, each given as its layout, its m and its v.
void copy_moments(const AdamStateLayout& from, const float* from_m, const float* from_v, const AdamStateLayout& to,
                  float* to_m, float* to_v) {
  const int64_t run = from.interleaved || to.interleaved ? adam_line : from.size;
  for (int64_t first = 0; first < from.size; first += run) {
    const int64_t count = std::min(run, from.size - first);
    std::copy_n(from_m + from.offset(first), count, to_m + to.offset(first));
    std::copy_n(from_v + from.offset(first), count, to_v + to.offset(first));
  }
}

}  // namespace

struct AdamOptimizer::Impl {
  Impl(Context given_context, PlanOptions given_options)
      : context(std::move(given_context)), options(std::move(given_options)), schedule(context, {}, true, options) {}

  AdamSlot& slot(AdamHandle tensor) {
    const auto found = slots.find(tensor);
    if (found == slots.end()) {
      reject("adam: this optimizer has no tensor with the handle {}", static_cast<int64_t>(tensor));
    }
    return found->second;
  }

  AdamSettings& group(int index) {
    if (index < 0 || index >= std::ssize(groups))
      reject("adam: no group {}; the optimizer has {}", index, groups.size());
    return groups[index];
  }

  /// Fills `stepping`.
  void check(std::span<const AdamTensor> tensors, bool zero_gradients) {
    ++attempts;
    stepping.clear();
    extents.clear();
    for (const AdamTensor& tensor : tensors) {
      AdamSlot& listed = slot(tensor.handle);
      if (std::exchange(listed.last_seen, attempts) == attempts) {
        reject("adam: the tensor with the handle {} is listed twice", static_cast<int64_t>(tensor.handle));
      }
      if (tensor.gradients.empty()) continue;
      require_adam_size("parameters", tensor.parameters.size(), listed.size);
      require_adam_size("gradients", tensor.gradients.size(), listed.size);
      stepping.emplace_back(&listed, &tensor);
      extents.emplace_back(std::as_bytes(tensor.parameters), true);
      extents.emplace_back(std::as_bytes(tensor.gradients), zero_gradients);
    }
    if (extents == extents_known_apart) return;
    sorted_extents = extents;
    if (!are_apart(sorted_extents))
      reject("adam: parameters, and gradients that are zeroed, must not overlap any other array of the step");
    extents_known_apart = extents;
  }

  /// Gives each tensor of the step its moments, in the layout of a schedule for all that have any.
  void prepare() {
    std::set<const AdamSlot*> joining;
    for (const auto& entry : stepping) {
      if (!entry.first->moments) joining.insert(entry.first);
    }
    stale |= !joining.empty();
    if (!stale) return;
    std::vector<AdamSlot*> covered;
    std::vector<int64_t> sizes;
    for (auto& [handle, each] : slots) {
      if (!each.moments && !joining.contains(&each)) continue;
      covered.push_back(&each);
      sizes.push_back(each.size);
    }
    schedule = AdamSchedule(context, sizes, true, options);
    tasks.resize(covered.size());
    for (size_t task = 0; task < covered.size(); ++task) {
      AdamSlot& each = *covered[task];
      each.task = task;
      tasks[task].size = each.size;
      if (each.moments && each.moments->layout.interleaved == schedule.interleaved()) continue;
      AdamMoments fresh = new_moments(each.size);
      if (const auto& old = each.moments)
        copy_moments(old->layout, old->m(), old->v(), fresh.layout, fresh.m(), fresh.v());
      each.moments = std::move(fresh);
    }
    stale = false;
  }

  AdamMoments new_moments(int64_t size) const {
    return {{size, schedule.interleaved()}, static_cast<int>(int_knob(schedule.choice().config, "threads"))};
  }

  /// Of the tensors with state; of all if none has any.
  std::vector<int64_t> working_sizes() const {
    const bool any = std::ranges::any_of(slots, [](const auto& named) { return named.second.moments.has_value(); });
    std::vector<int64_t> sizes;
    for (const auto& [handle, each] : slots) {
      if (each.moments || !any) sizes.push_back(each.size);
    }
    return sizes;
  }

  Context context;
  PlanOptions options;
  std::vector<AdamSettings> groups;
  std::map<AdamHandle, AdamSlot> slots;
  int64_t steps_taken = 0;
  int64_t attempts = 0;

  AdamSchedule schedule;
  bool stale = false;  ///< The schedule is not that of the tensors with moments.

  // Kept between steps, so that steady state allocates nothing.
  std::vector<AdamTask> tasks;
  std::vector<std::pair<AdamSlot*, const AdamTensor*>> stepping;
  std::vector<AdamExtent> extents;
  std::vector<AdamExtent> sorted_extents;
  std::vector<AdamExtent> extents_known_apart;
};

AdamOptimizer::AdamOptimizer(const Context& context, const PlanOptions& options)
    : impl_(std::make_unique<Impl>(context, options)) {}

AdamOptimizer::AdamOptimizer(AdamOptimizer&&) noexcept = default;
AdamOptimizer& AdamOptimizer::operator=(AdamOptimizer&&) noexcept = default;
AdamOptimizer::~AdamOptimizer() = default;

int AdamOptimizer::add_group(const AdamSettings& settings) {
  adam_coefficients(settings, 1);
  impl_->groups.push_back(settings);
  return static_cast<int>(impl_->groups.size()) - 1;
}

AdamSettings AdamOptimizer::settings(int group) const { return impl_->group(group); }

void AdamOptimizer::set_settings(int group, const AdamSettings& settings) {
  adam_coefficients(settings, 1);
  impl_->group(group) = settings;
}

void AdamOptimizer::set_learning_rate(int group, double learning_rate) {
  AdamSettings changed = settings(group);
  changed.learning_rate = learning_rate;
  set_settings(group, changed);
}

AdamHandle AdamOptimizer::add_tensor(int group, int64_t size) {
  impl_->group(group);
  if (size < 0 || size > max_elements) reject("adam: a tensor's size must be from 0 to 2^48; got {}", size);
  // One count for the process, so that another optimizer's handle is refused.
  static std::atomic<int64_t> handles = 0;
  return impl_->slots.try_emplace(AdamHandle{++handles}, AdamSlot{group, size}).first->first;
}

void AdamOptimizer::remove_tensor(AdamHandle tensor) {
  impl_->stale |= impl_->slot(tensor).moments.has_value();
  impl_->slots.erase(tensor);
}

AdamResult AdamOptimizer::step(std::span<const AdamTensor> tensors, const AdamStepOptions& options) {
  Impl& optimizer = *impl_;
  check_adam_options(options);
  optimizer.check(tensors, options.zero_gradients);
  optimizer.prepare();
  for (AdamTask& task : optimizer.tasks) task.arrays = {};
  const AdamSlot* previous = nullptr;
  for (const auto& [slot, tensor] : optimizer.stepping) {
    // Consecutive tensors mostly share their coefficients, which take two calls of pow() to compute.
    const bool same = previous != nullptr && previous->group == slot->group && previous->steps == slot->steps;
    AdamTask& task = optimizer.tasks[slot->task];
    task.arrays =
        adam_floats(tensor->parameters.data(), tensor->gradients.data(), slot->moments->m(), slot->moments->v());
    task.coefficients = same
                            ? optimizer.tasks[previous->task].coefficients
                            : adam_coefficients(optimizer.groups[slot->group], slot->steps + 1, options.gradient_scale);
    previous = slot;
  }
  const AdamResult result =
      optimizer.stepping.empty() ? AdamResult{} : optimizer.schedule.run(optimizer.tasks, options);
  if (result.skipped) return result;
  ++optimizer.steps_taken;
  for (const auto& [slot, tensor] : optimizer.stepping) {
    ++slot->steps;
    slot->last_used = optimizer.steps_taken;
  }
  return result;
}

int64_t AdamOptimizer::steps(AdamHandle tensor) const { return impl_->slot(tensor).steps; }

int64_t AdamOptimizer::export_state(AdamHandle tensor, std::span<float> m, std::span<float> v) const {
  const AdamSlot& slot = impl_->slot(tensor);
  require_adam_size("m", m.size(), slot.size);
  require_adam_size("v", v.size(), slot.size);
  if (const auto& own = slot.moments) {
    copy_moments(own->layout, own->m(), own->v(), {slot.size}, m.data(), v.data());
  } else {
    std::ranges::fill(m, 0);
    std::ranges::fill(v, 0);
  }
  return slot.steps;
}

void AdamOptimizer::import_state(AdamHandle tensor, std::span<const float> m, std::span<const float> v, int64_t steps) {
  AdamSlot& slot = impl_->slot(tensor);
  require_adam_size("m", m.size(), slot.size);
  require_adam_size("v", v.size(), slot.size);
  if (steps < 0 || steps > max_elements) reject("adam: steps must be from 0 to 2^48; got {}", steps);
  if (!slot.moments) {
    slot.moments = impl_->new_moments(slot.size);
    impl_->stale = true;
  }
  copy_moments({slot.size}, m.data(), v.data(), slot.moments->layout, slot.moments->m(), slot.moments->v());
  slot.steps = steps;
  slot.last_used = impl_->steps_taken;
}

std::vector<AdamHandle> AdamOptimizer::release_unused(int64_t steps) {
  if (steps < 0) reject("adam: release_unused takes at least 0 steps; got {}", steps);
  std::vector<AdamHandle> released;
  for (auto& [handle, slot] : impl_->slots) {
    if (!slot.moments || impl_->steps_taken - slot.last_used < steps) continue;
    released.push_back(handle);
    slot = {slot.group, slot.size};
    impl_->stale = true;
  }
  return released;
}

AdamStatistics AdamOptimizer::statistics() const {
  const Choice now = choice();
  AdamStatistics statistics{.tensors = std::ssize(impl_->slots),
                            .cache_level = adam_cache_level(impl_->context.cpu(), now.problem, now.config),
                            .advice = adam_advice(impl_->context, now)};
  for (const int64_t size : impl_->working_sizes())
    statistics.working_set_bytes += adam_element_bytes(now.problem) * size;
  for (const auto& [handle, slot] : impl_->slots) {
    statistics.tensors_with_state += slot.moments ? 1 : 0;
    statistics.state_bytes += slot.moments ? slot.moments->memory.bytes() : 0;
  }
  return statistics;
}

Choice AdamOptimizer::choice() const {
  if (!impl_->stale && !impl_->tasks.empty()) return impl_->schedule.choice();
  return AdamSchedule(impl_->context, impl_->working_sizes(), true, impl_->options).choice();
}

}  // namespace tftune
