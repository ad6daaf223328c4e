#include "tune/measure/builder.hpp"

namespace tftune {

Builder::~Builder() {
  abandon();
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void Builder::build(const Config& config, size_t slot) {
  const double start = steady_seconds();
  std::exception_ptr failure;
  bool ended = true;
  try {
    options_.build(config, slot, unwanted_);
  } catch (const Stopped&) {
    if (options_.jobs == 1) throw;
    ended = false;
  } catch (...) {
    failure = std::current_exception();
  }
  const std::scoped_lock lock(mutex_);
  unfinished_.erase(config);
  if (ended) {
    finished_[config] = failure;
    seconds_ += steady_seconds() - start;
  }
  changed_.notify_all();
}

/// A thread lasts as long as the builder, since a worker process dies with the thread that started it.
void Builder::serve(size_t slot) {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    const Config config = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    build(config, slot);
  }
}

void Builder::start(const Config& config) {
  const std::scoped_lock lock(mutex_);
  if (options_.jobs == 1 || finished_.contains(config) || !unfinished_.insert(config).second) return;
  queue_.push_back(config);
  if (threads_.size() < std::min(options_.jobs, unfinished_.size()))
    threads_.emplace_back([this, slot = threads_.size()] { serve(slot); });
  changed_.notify_all();
}

bool Builder::started(const Config& config) {
  const std::scoped_lock lock(mutex_);
  return finished_.contains(config) || unfinished_.contains(config);
}

bool Builder::ready(const Config& config) {
  const std::scoped_lock lock(mutex_);
  return options_.beside_samples ? !unfinished_.contains(config) : unfinished_.empty();
}

void Builder::wait() {
  if (options_.interrupted != nullptr && *options_.interrupted) throw Stopped(true);
  if (steady_seconds() >= options_.stop_at) throw Stopped(false);
  std::unique_lock lock(mutex_);
  if (!unfinished_.empty()) changed_.wait_for(lock, std::chrono::milliseconds(20));
}

void Builder::finish(const Config& config, const std::function<bool()>& worth_waiting) {
  const auto outcome = [&]() -> std::optional<std::exception_ptr> {
    const std::scoped_lock lock(mutex_);
    const auto found = finished_.find(config);
    return found == finished_.end() ? std::nullopt : std::optional(found->second);
  };
  while (!outcome()) {
    start(config);
    options_.jobs == 1 ? build(config, 0) : wait();
  }
  while (!ready(config)) worth_waiting() ? wait() : abandon();
  if (const std::exception_ptr failure = *outcome()) std::rethrow_exception(failure);
}

void Builder::abandon() {
  std::unique_lock lock(mutex_);
  for (; !queue_.empty(); queue_.pop_front()) unfinished_.erase(queue_.front());
  unwanted_ = true;
  changed_.wait(lock, [&] { return unfinished_.empty(); });
  unwanted_ = false;
}

double Builder::usual_seconds() {
  const std::scoped_lock lock(mutex_);
  return seconds_ / static_cast<double>(std::max<size_t>(finished_.size(), 1));
}

}  // namespace tftune
