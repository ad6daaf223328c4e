#include "tune/measure/limit.hpp"

#include <cstring>

#include "base/memory.hpp"
#include "base/team.hpp"
#include "machine/cpu.hpp"
#include "ops/probes/kernels.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

/// The FMA probe is a run of fixed length, half a millisecond or so, which is scaled to the flops asked for.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t fma_iterations = 2 * kibi;
#else
constexpr int64_t fma_iterations = 256 * kibi;
#endif

const LimitKernels* kernels_of(const Context& context) {
  return with_isa(kernel_isa(context), []<Isa isa>() { return &limit_kernels<isa>(); });
}

/// A small working set may move fastest on one thread, with no fork and join.
std::vector<int> probe_teams(int threads, int64_t bytes) {
  return threads > 1 && bytes < mebi ? std::vector{1, threads} : std::vector{threads};
}

/// Calls body(range) for pieces of [0, count), shared out as kernels share theirs, so that one slow core does not
/// make the limit look lower than a kernel can reach.
template <class Body>
void share_out(int threads, int64_t count, const Body& body) {
  if (threads == 1) return body(Range{0, count});
  const int64_t pieces = threads * std::clamp<int64_t>(count / (threads * 4 * kibi), 1, 16);
  const Team team("probe", own_threads, Team::scratch_bytes(threads, 0));
  team.share(threads, pieces, [&](Team::Member& member) {
    for (int64_t piece = 0; (piece = member.next()) >= 0;) body(even_part(count, pieces, piece));
  });
}

}  // namespace

Timer fma_probe(const Context& context, int threads, double flops) {
  const int64_t iterations = fma_iterations * threads;
  const double probe_flops = 2.0 * fma_chains * float_lanes(kernel_isa(context)) * iterations;
  const Timer timer = wall_timer([kernels = kernels_of(context), threads, iterations] {
    share_out(threads, iterations, [&](Range range) { kernels->fma(range.size()); });
  });
  return [=](int64_t calls) { return timer(2) / 2 * calls * flops / probe_flops; };
}

std::vector<Timer> read_probes(const Context& context, int threads, int64_t bytes,
                               const std::function<const std::byte*()>& next) {
  std::vector<Timer> probes;
  for (const int team : probe_teams(threads, bytes)) {
    for (const auto& pattern :
         {std::pair(1, 0), std::pair(4, 16), std::pair(1, 512), std::pair(2, 256), std::pair(4, 64)}) {
      probes.push_back(wall_timer([=, kernels = kernels_of(context)] {
        const std::byte* data = next();
        share_out(team, bytes / cache_line_bytes, [&](Range lines) {
          kernels->read(reinterpret_cast<const float*>(data + lines.begin * cache_line_bytes), lines.size(),
                        lines.size() < 64 ? 1 : pattern.first, pattern.second);
        });
      }));
    }
  }
  return probes;
}

int64_t uncached_bytes(const CpuInfo& cpu) { return std::max(4 * total_cache_bytes(cpu), 128 * mebi); }

std::vector<ByteCopy> library_copies(int threads, int64_t bytes) {
  std::vector<ByteCopy> copies;
  for (const int team : probe_teams(threads, bytes)) {
    copies.emplace_back([=](auto from, auto to) {
      parallel_parts(team, bytes,
                     [&](Range part) { std::memcpy(&to[0] + part.begin, &from[0] + part.begin, part.size()); });
    });
  }
  return copies;
}

std::vector<Timer> update_probes(const Context& context, int threads, int64_t floats,
                                 const std::function<UpdateStreams()>& next) {
  std::vector<Timer> probes;
  for (const int team : probe_teams(threads, 16 * floats)) {
    for (const int64_t ahead : {0, 16, 48}) {
      probes.push_back(wall_timer([=, kernels = kernels_of(context)] {
        const UpdateStreams streams = next();
        share_out(team, floats / 16, [&](Range lines) {
          const int64_t at = 16 * lines.begin;
          kernels->update(streams.read + at, streams.updated[0] + at, streams.updated[1] + at, streams.updated[2] + at,
                          lines.size(), ahead);
        });
      }));
    }
  }
  return probes;
}

}  // namespace tftune
