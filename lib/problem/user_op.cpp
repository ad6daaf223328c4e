#include "problem/user_op.hpp"

#include "base/fail.hpp"
#include "base/shuffled_points.hpp"
#include "problem/text.hpp"

namespace tftune {
namespace {

/// The search's time for each config grows with the number of knobs.
constexpr size_t most_knobs = 64;

void check_declaration(const UserKernel& kernel) {
  if (kernel.revision < 0) reject("the revision must not be negative; got {}", kernel.revision);
  if (kernel.knobs.size() > most_knobs) reject("{} knobs are past the limit of {}", kernel.knobs.size(), most_knobs);
  for (const auto& [name, values] : kernel.knobs) {
    if (name.empty()) reject("a knob has no name");
    if (values.empty() || values.size() > most_knob_values)
      reject("knob '{}' must have 1 to {} values; got {}", name, most_knob_values, values.size());
  }
  for (const auto& [name, value] : kernel.knobs.empty() ? Config{} : kernel.defaults) {
    if (!kernel.knobs.contains(name)) reject("the default sets '{}', which is not a knob", name);
    if (const auto reason = not_among(kernel.defaults, name, kernel.knobs.at(name))) reject("the default {}", *reason);
  }
}

OpSpec user_op_spec(const UserKernel& kernel, const Shape& shape) {
  const std::string name = lower_case(kernel.name);
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") != std::string::npos) {
    reject("a kernel's name is made of letters, digits, '_', '-' and '.'; got '{}'", kernel.name);
  }
  in_context(name, [&] { check_declaration(kernel); });
  std::vector<DimensionSpec> dimensions;
  for (const auto& [dimension, extents] : shape) {
    dimensions.push_back({.name = lower_case(dimension), .meaning = "", .max_rank = 64});
  }
  std::vector<AttributeSpec> attributes;
  for (const auto& attribute : kernel.attributes)
    attributes.push_back({.name = attribute.first, .meaning = "", .values = {}});
  return {.name = std::string(user_op_prefix) + name,
          .revision = kernel.revision,
          .summary = "",
          .devices = {"cpu", "gpu", "cuda"},
          .dtypes = {"any"},
          .dimensions = dimensions,
          .attributes = attributes,
          .knobs = {}};
}

}  // namespace

UserOp::UserOp(const UserKernel& kernel, const Shape& shape) : Op(user_op_spec(kernel, shape)), kernel_(kernel) {}

Problem UserOp::problem(const Shape& shape, const std::string& device, int threads) const {
  if (device != "cpu" && device != "gpu" && !device.starts_with("gpu:") && !is_cuda(device))
    reject("{}: the device must be cpu, gpu, gpu:N or cuda:N; got '{}'", spec().name, device);
  for (const auto& [name, extents] : shape) {
    // Profiles and --shape fold names to lower case, and the constraint must get the names that the caller gave.
    if (name != lower_case(name))
      reject("{}: the names of dimensions are in lower case; write '{}' for '{}'", spec().name, lower_case(name), name);
    if (name.empty()) reject("{}: a dimension of the shape has no name", spec().name);
  }
  Problem problem{
      .op = spec().name, .device = device, .dtype = spec().dtypes.front(), .shape = shape, .threads = threads};
  // A profile's reader spells values this way, and a problem must equal itself once it has been stored.
  for (const auto& [name, value] : kernel_.attributes) problem.attributes[name] = spelled_as_listed(name, value);
  return problem;
}

Config UserOp::default_config(const Machine& /*machine*/, const Problem& problem) const {
  Config declared = kernel_.defaults;
  std::vector<size_t> sizes;
  for (const auto& [name, values] : kernel_.knobs) {
    declared.try_emplace(name, values.front());
    sizes.push_back(values.size());
  }
  if (sizes.empty() || keeps_constraint(declared, problem.shape)) return declared;
  ShuffledPoints points(sizes, 0);
  Config config = declared;
  for (int64_t attempt = 0; attempt < most_illegal_points; ++attempt) {
    const auto point = points.next();
    if (!point) break;
    auto index = point->begin();
    for (const auto& [name, values] : kernel_.knobs) config[name] = values[*index++];
    if (keeps_constraint(config, problem.shape)) return config;
  }
  return declared;
}

std::optional<std::string> UserOp::why_illegal(const Machine& /*machine*/, const Problem& problem,
                                               const Config& /*defaults*/, const Config& config) const {
  for (const auto& [name, value] : kernel_.knobs.empty() ? Config{} : config) {
    if (!kernel_.knobs.contains(name)) return fmt::format("there is no knob '{}'", name);
    if (auto reason = not_among(config, name, kernel_.knobs.at(name))) return reason;
  }
  if (!keeps_constraint(config, problem.shape)) return to_string(config) + " breaks the constraint";
  return std::nullopt;
}

}  // namespace tftune
