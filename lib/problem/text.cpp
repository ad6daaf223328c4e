#include "problem/text.hpp"

#include <algorithm>
#include <array>

#include "problem/user_op.hpp"

namespace tftune {

std::string format_shape(const Shape& shape) {
  std::vector<std::string> parts;
  for (const auto& [name, extents] : shape) {
    parts.push_back(extents.size() == 1 ? fmt::format("{}={}", name, format_count(extents[0]))
                                        : fmt::format("{}={}", name, fmt::join(extents, "x")));
  }
  // Dimensions print in alphabetical order, except that a matrix product's print as m, n, k.
  if (const auto k = shape.find("k"); k != shape.end()) {
    const auto place = parts.begin() + std::distance(shape.begin(), k);
    std::rotate(place, place + 1, parts.end());
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

std::string to_string(CacheState cache) { return cache == CacheState::hot ? "hot" : "cold"; }

std::string to_string(const Config::mapped_type& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string to_string(const Problem& problem) {
  std::string text = problem.op + " " + problem.dtype;
  if (!problem.shape.empty()) text += " " + format_shape(problem.shape);
  for (const auto& [name, value] : problem.attributes) text += fmt::format(" {}={}", name, value);
  const std::string place = on_gpu(problem) ? problem.device : counted(problem.threads, "thread");
  return fmt::format("{} ({}, {})", text, place, to_string(problem.cache));
}

std::string to_string(const Config& config) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : config) parts.push_back(name + "=" + to_string(value));
  return fmt::format("{}", fmt::join(parts, ","));
}

std::string to_string(Source source) {
  return std::array{"exact", "nearest", "default", "override"}.at(static_cast<size_t>(source));
}

std::string to_string(const Choice& choice) {
  return fmt::format("{}\n  config: {}\n  source: {} ({})", to_string(choice.problem), to_string(choice.config),
                     to_string(choice.source), choice.reason);
}

std::string short_name(const Problem& problem) {
  const Op* op = find_op(problem.op);
  Problem shown = problem;
  if (op != nullptr) {
    for (const AttributeSpec& spec : op->spec().attributes) {
      if (spec.values.empty() || spec.always_shown) continue;
      std::erase_if(shown.attributes,
                    [&](const auto& named) { return named.first == spec.name && named.second == spec.values.front(); });
    }
  }
  std::string name = problem.op;
  if (op == nullptr ? !is_user_op(name) : problem.dtype != op->spec().dtypes.front()) name += " " + problem.dtype;
  if (!shown.shape.empty()) name += " " + format_shape(shown.shape);
  for (const auto& [attribute, value] : shown.attributes) name += fmt::format(" {}={}", attribute, value);
  return problem.cache == CacheState::cold ? name + " cold" : name;
}

std::string place_of(const Problem& problem) {
  return on_gpu(problem) ? problem.device : fmt::format("cpu x{}", problem.threads);
}

}  // namespace tftune
