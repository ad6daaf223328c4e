// Times every config of a built-in product on this machine, and prints the space in the form that tftune-replay reads.
#include "base/fail.hpp"
#include "ops/product/tune/space.hpp"
#include "problem/text.hpp"
#include "runtime/context.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/search.hpp"

namespace tftune {
namespace {

/// The machine drifts, so each time is a ratio to the default's, taken just before it.
constexpr int sweep_rounds = 3;

void sweep(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) reject("usage: tftune-sweep gemm|matmul M N K [FORM_OF_B|FORMAT]");
  const Context context({.use_profile = false});
  const Tunable& tunable = require_tunable(arguments[0]);
  Problem problem = product_problem({.dtype = tunable.op().spec().dtypes.front(), .threads = context.threads()},
                                    std::stoll(arguments[1]), std::stoll(arguments[2]), std::stoll(arguments[3]));
  if (arguments.size() > 4) problem.attributes[arguments[0] == "matmul" ? "weights" : "b"] = arguments[4];
  problem = tunable.op().canonical(problem);
  const SearchSpace space = search_space(tunable, devices_of(context).machine(false), problem);
  std::vector<Config> configs;
  std::vector<std::string> names;
  for (const auto& knob : space.defaults) names.push_back(knob.first);
  Lattice lattice(space, {});
  ShuffledPoints points(lattice.sizes(), 0);
  while (const auto point = points.next()) {
    if (lattice.legal(*point)) configs.push_back(lattice.config(*point));
  }

  const auto trial = tunable.open(context, problem, {});
  const auto warm_time = [](const Timer& timer) { return std::min(timer(1), timer(1)); };
  const Timer usual = trial->prepare(space.defaults);
  std::vector<std::vector<double>> ratios(configs.size());
  std::vector<double> default_ns;
  for (int round = 0; round < sweep_rounds; ++round) {
    for (size_t index = 0; index < configs.size(); ++index) {
      if (index % 4 == 0) default_ns.push_back(warm_time(usual));
      const double recent = median({default_ns.end() - std::min<int64_t>(std::ssize(default_ns), 5), default_ns.end()});
      ratios[index].push_back(warm_time(trial->prepare(configs[index])) / recent);
    }
  }
  fmt::print("{},time_ms,stddev_ms,status\n", fmt::join(names, ","));
  const double default_ms = median(default_ns) / 1e6;
  for (size_t index = 0; index < configs.size(); ++index) {
    for (const auto& knob : configs[index]) fmt::print("{},", to_string(knob.second));
    fmt::print("{:.6g},,ok\n", default_ms * median(ratios[index]));
  }
}

}  // namespace
}  // namespace tftune

int main(int argc, char** argv) try { tftune::sweep({argv + 1, argv + argc}); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
