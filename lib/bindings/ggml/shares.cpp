#include "bindings/ggml/shares.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {
namespace {

struct GraphClass {
  int64_t fewest_tokens;
  const char* title;
};

/// A graph does not show what its tokens are for, and a server generates for several requests in one.
constexpr std::array<GraphClass, 4> graph_classes{
    {{32, "prompts (32 tokens or more at a time)"},
     {2, "short prompts and parallel generation (2 to 31 tokens at a time)"},
     {1, "generation (1 token at a time)"},
     {0, "graphs without a product of weights"}}};

struct ShareTable {
  int64_t graphs = 0;
  StepTimes times;
};

struct Shares {
  std::mutex mutex;
  std::array<ShareTable, graph_classes.size()> tables;
  bool is_forked = false;
};

/// Never destroyed, since other threads may be running graphs as the process exits.
Shares& shares() {
  static auto* const shares = new Shares;
  return *shares;
}

void print_share_table(const char* title, const ShareTable& table) {
  std::vector<std::pair<Step, double>> rows(table.times.begin(), table.times.end());
  std::ranges::stable_sort(rows, std::greater(), &std::pair<Step, double>::second);
  double total = 0, served = 0;
  for (const auto& [step, seconds] : rows) {
    total += seconds;
    if (step.served) served += seconds;
  }
  const double percent = total > 0 ? 100 / total : 0;
  say(fmt::format("{}: {:.3f} s in {} graph{}, {:.1f}% of it in tftune", title, total, table.graphs,
                  table.graphs == 1 ? "" : "s", served * percent));
  say("  share   seconds  run by  op");
  for (const auto& [step, seconds] : rows) {
    std::string name(step.op);
    for (const std::string_view word : {step.kind, step.note}) {
      if (!word.empty()) name += fmt::format(" {}", word);
    }
    say(fmt::format("{:6.1f}%{:10.3f}  {:6}  {}", seconds * percent, seconds, step.served ? "tftune" : "ggml", name));
  }
}

void print_shares() {
  const std::scoped_lock lock(shares().mutex);
  bool has_graphs = false;
  for (size_t index = 0; index < graph_classes.size(); ++index) {
    if (shares().tables[index].graphs == 0) continue;
    print_share_table(graph_classes[index].title, shares().tables[index]);
    has_graphs = true;
  }
  if (!has_graphs && !shares().is_forked) say("nothing to explain: no graph was timed");
}

}  // namespace

void print_shares_at_exit() {
  std::atexit(print_shares);
  pthread_atfork([] { shares().mutex.lock(); }, [] { shares().mutex.unlock(); },
                 [] {
                   shares().tables = {};
                   shares().is_forked = true;
                   shares().mutex.unlock();
                 });
}

void add_graph(int64_t tokens, const StepTimes& times) {
  const auto* const found =
      std::ranges::find_if(graph_classes, [&](const GraphClass& one) { return tokens >= one.fewest_tokens; });
  const std::scoped_lock lock(shares().mutex);
  ShareTable& table = shares().tables[found - graph_classes.data()];
  table.graphs += 1;
  for (const auto& [step, seconds] : times) table.times[step] += seconds;
}

}  // namespace tftune::ggml
