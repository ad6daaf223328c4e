// The LRU cache of plans behind the one-call forms. Plans reach it through runtime/cached_plan.hpp.
#pragma once

#include <array>
#include <bit>
#include <list>
#include <unordered_map>

#include "base/threads.hpp"
#include "tftune/context.hpp"
#include "tftune/tensor.hpp"

namespace tftune {

/// Everything that a plan depends on, as words on the stack. Lists carry their lengths, so parts cannot run together.
class PlanKey {
 public:
  /// `kind` tells the plan's class from every other.
  template <class... Parts>
  explicit PlanKey(std::string_view kind, const Parts&... parts) {
    add(kind);
    (add(parts), ...);
  }

  void add_device(int index) { add(index); }

  /// False if the parts were more than a key holds. No valid description comes near that.
  bool complete() const { return size_ <= words_.size(); }
  std::span<const uint64_t> words() const { return {words_.data(), size_}; }
  uint64_t hash() const { return hash_; }

 private:
  template <class Value>
  requires std::is_integral_v<Value> || std::is_enum_v<Value>
  void add(Value value) {
    const auto word = static_cast<uint64_t>(value);
    if (size_ < words_.size()) words_[size_] = word;
    ++size_;
    // Each product is independent of the last, so a word costs two cycles.
    hash_ = std::rotl(hash_, 23) + word * 0x9E3779B97F4A7C15;
  }

  template <class Value>
  void add(const std::vector<Value>& values) {
    add(values.size());
    for (const Value& value : values) add(value);
  }

  template <class Value>
  void add(const std::optional<Value>& value) {
    add(value.has_value());
    if (value) add(*value);
  }

  void add(const TensorLayout& layout) {
    add(layout.shape);
    add(layout.strides);
  }

  void add(std::string_view text);
  void add(const PlanOptions& options);

  /// A scatter of the highest rank, with all its strides and every knob set, takes about 130.
  std::array<uint64_t, 192> words_;
  size_t size_ = 0;
  uint64_t hash_ = 0;
};

/// Safe to use from many threads. Plans are built and destroyed outside its lock.
class PlanCache {
 public:
  explicit PlanCache(const PlanCacheLimits& limits) { set_limits(limits); }

  struct Found {
    std::shared_ptr<const void> plan;  ///< Null for a miss.
    int64_t clears;                    ///< For keep().
  };

  /// Counts a hit or a miss. Allocates nothing.
  Found find(const PlanKey& key);

  /// Offers the plan that was built after a miss, with the bytes that it holds. If the cache was cleared since then,
  /// the plan may come from a profile that is gone, and is not kept.
  void keep(const PlanKey& key, std::shared_ptr<const void> plan, int64_t bytes, const Found& miss);

  PlanCacheLimits limits() const;
  void set_limits(const PlanCacheLimits& limits);
  PlanCacheStatistics statistics() const;
  void clear();

 private:
  struct Item {
    std::vector<uint64_t> words;
    uint64_t hash;
    std::shared_ptr<const void> plan;
    int64_t bytes;
  };
  using Items = std::list<Item>;
  using Index = std::unordered_multimap<uint64_t, Items::iterator>;

  Index::iterator locate(std::span<const uint64_t> words, uint64_t hash);

  /// Moves the oldest items to `evicted` until the rest are within the limits.
  void shrink(Items& evicted);

  mutable ForkSafeMutex mutex_;
  PlanCacheLimits limits_;
  PlanCacheStatistics statistics_;
  Items items_;  ///< The most recently used first.
  Index index_;
};

/// What a choice holds on the heap, the allocator's overhead aside.
int64_t heap_bytes(const Choice& choice);

template <class Value>
int64_t heap_bytes(const std::vector<Value>& values) {
  return static_cast<int64_t>(values.capacity() * sizeof(Value));
}

}  // namespace tftune
