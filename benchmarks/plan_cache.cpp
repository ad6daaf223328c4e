// Prints what a hit and a miss of the plan cache cost.

#include <algorithm>

#include "tftune/adam.hpp"
#include "tftune/binary.hpp"
#include "tftune/gemm.hpp"
#include "tftune/indexing.hpp"
#include "tftune/matmul.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/tunable.hpp"

namespace {

using namespace tftune;

constexpr int64_t plans = PlanCacheLimits().entries;

double median_ns(const Timer& timer, int64_t calls) {
  timer(calls);
  std::vector<double> times(31);
  std::ranges::generate(times, [&] { return timer(calls) / calls; });
  return median(times);
}

/// `describe(size)` gives what `get(context, description)` takes.
template <class Describe, class Get>
void print_row(const char* name, const Describe& describe, const Get& get) {
  std::vector<decltype(describe(1))> descriptions;
  for (int64_t size = 1; size <= 2 * plans; ++size) descriptions.push_back(describe(size));
  const Context context({.use_profile = false});
  int64_t turn = 0;
  // In a cycle of twice as many plans as the cache holds, each is evicted before its next turn.
  const auto cycle = [&](int64_t length) {
    return median_ns(wall_timer([&] { get(context, descriptions[++turn & (length - 1)]); }), 8 * plans);
  };
  const double one = cycle(1);
  const double full = cycle(plans);
  const double miss = cycle(2 * plans);
  const PlanCacheStatistics statistics = context.plan_cache_statistics();
  fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} | {} |\n", name, one, full, miss,
             statistics.retained_bytes / statistics.entries);
}

template <class Plan>
constexpr auto cached = [](const Context& context, const auto& description) { Plan::cached(context, description); };

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception should end the run
int main() {
  const auto same = [](int64_t size) { return size; };
  fmt::print("| Plan | Hit, one plan, ns | Hit, {} plans in turn, ns | Miss, ns | Bytes |\n|---|---|---|---|---|\n",
             plans);
  print_row("`adam`", same, cached<AdamPlan>);
  print_row(
      "`gemm`", [](int64_t m) { return GemmDescription{.m = m, .n = 768, .k = 768}; }, cached<GemmPlan>);
  print_row(
      "`matmul`",
      [](int64_t m) {
        return MatmulDescription{{"q4_k", 1024, 1024}, m};
      },
      cached<MatmulPlan>);
  print_row(
      "`binary`, rank 4 with strides",
      [](int64_t batch) {
        return BinaryDescription{.a = {{batch, 64, 56, 56}}, .b = {{batch, 64, 56, 56}, {200704, 1, 3584, 64}}};
      },
      cached<BinaryPlan>);
  print_row(
      "`gather` of rows",
      [](int64_t count) {
        return GatherDescription{DType::f32, DType::i64, {{50257, 768}}, {{8, count}}, {2}, {0}, {}, {},
                                 {0},        2,          {1, 768}};
      },
      cached<GatherPlan>);
}
