#include "problem/op.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {
namespace {

template <class Spec>
std::string names_of(const std::vector<Spec>& specs) {
  std::vector<std::string> names(specs.size());
  std::ranges::transform(specs, names.begin(), &Spec::name);
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

void complete_attributes(const OpSpec& op, Problem& problem) {
  for (const auto& [name, value] : problem.attributes) {
    if (std::ranges::find(op.attributes, name, &AttributeSpec::name) == op.attributes.end()) {
      reject("{}: no attribute '{}'; it has {}", op.name, name, names_of(op.attributes));
    }
  }
  for (const AttributeSpec& attribute : op.attributes) {
    if (attribute.values.empty()) continue;
    const auto& value = problem.attributes.try_emplace(attribute.name, attribute.values.front()).first->second;
    index_among(attribute.values, value, op.name + ": attribute " + attribute.name);
  }
}

void complete_shape(const OpSpec& op, Problem& problem) {
  for (const auto& [name, extents] : problem.shape) {
    const auto spec = std::ranges::find(op.dimensions, name, &DimensionSpec::name);
    if (spec == op.dimensions.end()) reject("{}: no dimension '{}'; it has {}", op.name, name, names_of(op.dimensions));
    if (extents.empty() || extents.size() > spec->max_rank) {
      reject("{}: {} takes 1 to {} extents; got {}", op.name, name, spec->max_rank, extents.size());
    }
    if (std::ranges::min(extents) < 1)
      reject("{}: {} must be at least 1; got {}", op.name, name, fmt::join(extents, "x"));
    checked_elements(extents, op.name + ": " + name);
  }
  for (const DimensionSpec& spec : op.dimensions) {
    if (spec.optional) {
      std::erase_if(problem.shape, [&](const auto& named) { return named == Shape::value_type(spec.name, {1}); });
    } else if (!problem.shape.contains(spec.name)) {
      reject("{}: the shape lacks {}; it takes {}", op.name, spec.name, names_of(op.dimensions));
    }
  }
}

}  // namespace

bool Op::runs_on(const std::string& device) const { return std::ranges::count(spec_.devices, device_kind(device)) > 0; }

Problem Op::canonical(Problem problem) const {
  problem.op = spec_.name;
  index_among(spec_.devices, device_kind(problem.device), spec_.name + ": the device");
  index_among(spec_.dtypes, problem.dtype, spec_.name + ": dtype");
  if (on_gpu(problem)) problem.threads = 1;
  if (problem.threads < 1) reject("{}: threads must be at least 1; got {}", spec_.name, problem.threads);
  complete_attributes(spec_, problem);
  respell(problem);
  complete_shape(spec_, problem);
  normalize(problem);
  return problem;
}

std::optional<std::string> Op::why_illegal(const Machine& machine, const Problem& problem, const Config& defaults,
                                           const Config& config) const {
  for (const auto& [name, value] : config) {
    const auto known = defaults.find(name);
    if (known == defaults.end()) {
      std::vector<std::string> names;
      for (const auto& knob : defaults) names.push_back(knob.first);
      return fmt::format("no knob '{}' here; the knobs are {}", name, fmt::join(names, ", "));
    }
    if (known->second.index() != value.index()) {
      return fmt::format("{} must be {}, such as {}; got '{}'", name,
                         std::holds_alternative<int64_t>(known->second) ? "a whole number" : "a name",
                         to_string(known->second), to_string(value));
    }
  }
  for (const auto& knob : defaults) {
    if (!config.contains(knob.first)) return fmt::format("knob '{}' is missing", knob.first);
  }
  if (config.contains("threads")) {
    if (auto reason = outside_range(config, "threads", 1, problem.threads)) return reason;
  }
  return check_knobs(machine, problem, config);
}

const Op* find_op(std::string_view name) {
  const auto ops = all_ops();
  const auto found = std::ranges::find_if(ops, [&](const Op* op) { return op->spec().name == name; });
  return found == ops.end() ? nullptr : *found;
}

const Op& require_op(std::string_view name) {
  if (const Op* op = find_op(name)) return *op;
  if (name == "gemm_q1")
    reject("no op 'gemm_q1'; use matmul with the attribute weights=q1_0, as in --op matmul --attr weights=q1_0");
  std::vector<std::string> names;
  for (const Op* op : all_ops()) names.push_back(op->spec().name);
  reject("no op '{}'; the ops are {}", name, fmt::join(names, ", "));
}

std::string spelled_as_listed(const std::string& attribute, std::string_view value) {
  std::string lower = lower_case(trim(value));
  for (const Op* op : all_ops()) {
    for (const AttributeSpec& spec : op->spec().attributes) {
      if (spec.name == attribute && std::ranges::count(spec.values, lower) > 0) return lower;
    }
  }
  return std::string(trim(value));
}

const GpuInfo& gpu_of(const Machine& machine, const Problem& problem) {
  const bool cuda = is_cuda(problem.device);
  const std::vector<GpuInfo>& gpus = cuda ? machine.cuda_gpus : machine.gpus;
  for (const GpuInfo& gpu : gpus) {
    if (problem.device == (cuda ? cuda_device_name(gpu) : device_name(gpu))) return gpu;
  }
  fail(ErrorKind::unavailable, "no device '{}': this machine has {} {} device(s), named {}:0 and up", problem.device,
       gpus.size(), cuda ? "CUDA" : "Vulkan", cuda ? "cuda" : "gpu");
}

int64_t checked_elements(std::span<const int64_t> extents, std::string_view what) {
  if (std::ranges::find(extents, 0) != extents.end()) return 0;
  int64_t elements = 1;
  for (const int64_t extent : extents) {
    if (__builtin_mul_overflow(elements, extent, &elements) || elements > max_elements) {
      reject("{} is too large: {} is past the limit of 2^48 elements", what, fmt::join(extents, "x"));
    }
  }
  return elements;
}

std::optional<std::string> outside_range(const Config& config, const std::string& knob, int64_t low, int64_t high,
                                         int64_t multiple) {
  const int64_t value = int_knob(config, knob);
  if (value < low || value > high) return fmt::format("{} must be from {} to {}; got {}", knob, low, high, value);
  if (value % multiple != 0) return fmt::format("{} must be a multiple of {}; got {}", knob, multiple, value);
  return std::nullopt;
}

std::optional<std::string> not_among(const Config& config, const std::string& knob,
                                     const std::vector<Config::mapped_type>& values) {
  if (std::ranges::find(values, config.at(knob)) != values.end()) return std::nullopt;
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), [](const auto& value) { return to_string(value); });
  return fmt::format("{} must be one of {}; got {}", knob, fmt::join(names, ", "), to_string(config.at(knob)));
}

}  // namespace tftune
