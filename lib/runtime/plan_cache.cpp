#include "runtime/plan_cache.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {
namespace {

/// The links of a node in a map, a list or a hash table, at most.
constexpr int64_t node_bytes = 4 * sizeof(void*);

int64_t value_bytes(const std::string& text) {
  return text.capacity() > std::string().capacity() ? static_cast<int64_t>(text.capacity()) + 1 : 0;
}

int64_t value_bytes(const Config::mapped_type& value) {
  return std::holds_alternative<std::string>(value) ? value_bytes(std::get<std::string>(value)) : 0;
}

int64_t value_bytes(const std::vector<int64_t>& extents) { return heap_bytes(extents); }

template <class Value>
int64_t map_bytes(const std::map<std::string, Value>& map) {
  int64_t bytes = 0;
  for (const auto& pair : map) bytes += node_bytes + sizeof(pair) + value_bytes(pair.first) + value_bytes(pair.second);
  return bytes;
}

}  // namespace

int64_t heap_bytes(const Choice& choice) {
  const Problem& problem = choice.problem;
  return value_bytes(problem.op) + map_bytes(problem.shape) + map_bytes(problem.attributes) + map_bytes(choice.config) +
         value_bytes(choice.reason);
}

void PlanKey::add(std::string_view text) {
  add(text.size());
  for (size_t begin = 0; begin < text.size(); begin += sizeof(uint64_t)) {
    uint64_t word = 0;
    for (const char letter : text.substr(begin, sizeof word)) word = word << 8 | static_cast<unsigned char>(letter);
    add(word);
  }
}

void PlanKey::add(const PlanOptions& options) {
  add(options.threads);
  add(options.cache);
  add(options.config.size());
  for (const auto& [name, value] : options.config) {
    add(name);
    add(value.index());
    std::visit([this](const auto& held) { add(held); }, value);
  }
}

PlanCache::Index::iterator PlanCache::locate(std::span<const uint64_t> words, uint64_t hash) {
  for (auto [place, end] = index_.equal_range(hash); place != end; ++place) {
    if (std::equal(words.begin(), words.end(), place->second->words.begin(), place->second->words.end())) return place;
  }
  return index_.end();
}

PlanCache::Found PlanCache::find(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto place = key.complete() ? locate(key.words(), key.hash()) : index_.end();
  if (place == index_.end()) {
    ++statistics_.misses;
    return {nullptr, statistics_.clears};
  }
  ++statistics_.hits;
  items_.splice(items_.begin(), items_, place->second);
  return {place->second->plan, statistics_.clears};
}

void PlanCache::keep(const PlanKey& key, std::shared_ptr<const void> plan, int64_t bytes, const Found& miss) {
  if (!key.complete()) return;
  bytes += sizeof(Item) + sizeof(Index::value_type) + 2 * node_bytes + key.words().size_bytes();
  Items outside;
  outside.push_back({{key.words().begin(), key.words().end()}, key.hash(), std::move(plan), bytes});
  const std::scoped_lock lock(mutex_);
  if (limits_.entries == 0 || bytes > limits_.bytes || miss.clears != statistics_.clears) return;
  if (locate(key.words(), key.hash()) != index_.end()) return;  // Another thread missed too, and was quicker.
  index_.emplace(key.hash(), outside.begin());
  items_.splice(items_.begin(), outside);
  ++statistics_.entries;
  statistics_.retained_bytes += bytes;
  shrink(outside);
}

void PlanCache::shrink(Items& evicted) {
  while (statistics_.entries > limits_.entries || statistics_.retained_bytes > limits_.bytes) {
    const auto oldest = std::prev(items_.end());
    index_.erase(locate(oldest->words, oldest->hash));
    --statistics_.entries;
    statistics_.retained_bytes -= oldest->bytes;
    ++statistics_.evictions;
    evicted.splice(evicted.end(), items_, oldest);
  }
}

PlanCacheLimits PlanCache::limits() const {
  const std::scoped_lock lock(mutex_);
  return limits_;
}

void PlanCache::set_limits(const PlanCacheLimits& limits) {
  if (limits.entries < 0 || limits.bytes < 0) {
    reject("the plan cache's limits must be at least 0; got {} entries and {} bytes", limits.entries, limits.bytes);
  }
  Items evicted;
  const std::scoped_lock lock(mutex_);
  limits_ = limits;
  shrink(evicted);
}

PlanCacheStatistics PlanCache::statistics() const {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

void PlanCache::clear() {
  Items dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(items_);
  index_ = Index();
  statistics_.entries = statistics_.retained_bytes = 0;
  ++statistics_.clears;
}

}  // namespace tftune
