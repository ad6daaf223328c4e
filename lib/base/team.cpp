#include "base/team.hpp"

#include "base/fail.hpp"

namespace tftune {

const LentThread own_threads{.count = 0};

void Team::check(std::string_view op, int64_t bytes) const {
  const auto& [index, count, scratch, barrier] = *lent_;
  if (index < 0 || index >= count)
    reject("{}: a lent thread's index must be below their count of {}; got {}", op, count, index);
  if (std::ssize(scratch) < bytes)
    reject("{}: the scratch must have at least {} bytes; got {}", op, bytes, scratch.size());
  if (count > 1 && !barrier) reject("{}: {} lent threads need a barrier", op, count);
}

std::span<Team::Share> Team::deal(int threads, int64_t count) const {
  Share* const shares = reinterpret_cast<Share*>(end_) - threads;
  for (int thread = 0; leads() && thread < threads; ++thread) {
    const Range range = even_part(count, threads, thread);
    new (shares + thread) Share{range.begin, range.end};
  }
  return {shares, shares + threads};
}

}  // namespace tftune
