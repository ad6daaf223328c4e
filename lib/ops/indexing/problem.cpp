#include "ops/indexing/problem.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {
namespace {

const char* window_attribute(const Nest& nest) { return nest.contiguous() ? "contiguous" : "strided"; }

}  // namespace

const std::vector<std::string>& combiner_names() {
  static const std::vector<std::string> names{"add", "mul", "min", "max", "replace"};
  return names;
}

const std::vector<std::string>& distribution_names() {
  static const std::vector<std::string> names{"uniform", "zipf"};
  return names;
}

std::string to_string(Combiner combiner) { return name_among(combiner_names(), combiner, "a Combiner"); }

Combiner parse_combiner(std::string_view name) { return Combiner(index_among(combiner_names(), name, "combiner")); }

Problem lookup_problem(const Windows& windows, const Nest& nest, IndexDistribution distribution) {
  const int64_t width = nest.run.extent;
  const int64_t rows = checked_elements(windows.table.shape, "operand") / width;
  Problem problem{
      .dtype = to_string(windows.dtype),
      .shape = {{"rows", {std::max<int64_t>(rows, 1)}},
                {"width", {width}},
                {"indices", {std::max<int64_t>(nest.points, 1)}}},
      .attributes = {{"window", window_attribute(nest)},
                     {"distribution", name_among(distribution_names(), distribution, "an IndexDistribution")}}};
  if (windows.combiner) problem.attributes["combiner"] = to_string(*windows.combiner);
  return problem;
}

Problem slice_problem(const Windows& windows, const Nest& nest) {
  return {.dtype = to_string(windows.dtype),
          .shape = {{"rows", {std::max<int64_t>(nest.points, 1)}}, {"width", {nest.run.extent}}},
          .attributes = {{"window", window_attribute(nest)}}};
}

}  // namespace tftune
