#include "ops/product/tune/space.hpp"

#include <algorithm>
#include <cmath>

#include "machine/isa.hpp"
#include "ops/product/product.hpp"

namespace tftune {

Problem product_problem(Problem base, int64_t m, int64_t n, int64_t k) {
  return with_shape(std::move(base), {{"m", {m}}, {"n", {n}}, {"k", {k}}});
}

Knob block_knob(const char* name, std::initializer_list<int64_t> candidates, int64_t extent) {
  Knob knob{name, {}};
  for (const int64_t size : candidates) {
    knob.values.emplace_back(size);
    if (size >= extent) break;
  }
  if (knob.values.size() == 1) knob.values.clear();
  return knob;
}

std::vector<Knob> product_space(const Machine& machine, const Problem& problem, std::vector<Knob> knobs) {
  knobs.push_back(threads_knob(machine, problem));
  Knob split{"split", {"m", "n"}};
  if (problem.threads > 1) split.values.emplace_back("mn");
  for (const int parts : {2, 4, 8}) {
    if (problem.threads > parts && problem.threads % parts == 0) split.values.emplace_back(fmt::format("m{}", parts));
  }
  if (dimension(problem, "m") > 4) knobs.push_back(split);
  return knobs;
}

int rule_of_thumb_threads(const CpuInfo& cpu, const Problem& problem) {
  const int cores = cpu.physical_cores;
  const size_t tier = cores <= 2 ? 0 : cores <= 4 ? 1 : cores <= 8 ? 2 : cores <= 15 ? 3 : 4;
  const Isa isa = kernel_isa(cpu);
  const double factor = isa == Isa::portable ? 1.25 : isa == Isa::avx512 ? 1.75 : 1.5;
  const int64_t rows = round_up(static_cast<int64_t>(std::array{256, 128, 64, 48, 32}[tier] * factor), 8);
  const int64_t m = dimension(problem, "m");
  const bool parallel = m == 1 ? dimension(problem, "n") >= rows : m >= std::array{16, 8, 4, 3, 2}[tier];
  return parallel ? std::min(problem.threads, cores) : 1;
}

void cut_dimension(Problem& part, double& fraction, const char* name, int64_t least, int64_t granule) {
  const int64_t whole = dimension(part, name);
  const int64_t kept = std::min(whole, round_up(std::max(least, static_cast<int64_t>(whole * fraction)), granule));
  fraction *= static_cast<double>(whole) / kept;
  if (kept < whole) part.shape[name] = {kept};
}

Problem slice_product(const Problem& problem, double fraction, int64_t k_granule) {
  Problem part = problem;
  cut_dimension(part, fraction, "batch", 4 * int64_t{problem.threads}, 1);
  cut_dimension(part, fraction, "n", std::max(1024, 128 * problem.threads), 64);
  cut_dimension(part, fraction, "m", 512, 64);
  cut_dimension(part, fraction, "k", 4096, k_granule);
  // If the whole weights exceed every cache, their slice must run cold too.
  if (dimension(problem, "n") * dimension(problem, "k") > 16 * mebi) part.cache = CacheState::cold;
  return part;
}

std::optional<std::string> find_poison(std::span<const float> output, int64_t n) {
  const int64_t place = std::ranges::find_if(output, [](float value) { return std::isnan(value); }) - output.begin();
  if (place == std::ssize(output)) return std::nullopt;
  return fmt::format("row {}, column {} was not written", place / n, place % n);
}

}  // namespace tftune
