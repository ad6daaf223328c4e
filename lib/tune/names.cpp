#include "tune/names.hpp"

#include <fmt/format.h>

#include "core/op.hpp"
#include "core/text.hpp"
#include "core/user_op.hpp"

namespace tftune {

std::string short_name(const Problem& problem) {
  const Op* op = find_op(problem.op);
  Problem shown = problem;
  if (op != nullptr) {
    for (const AttributeSpec& spec : op->spec().attributes) {
      std::erase_if(shown.attributes, [&](const auto& named) {
        return !spec.values.empty() && named.first == spec.name && named.second == spec.values.front();
      });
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
