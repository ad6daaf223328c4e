#include "ops/layout/layer.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "machine/isa.hpp"
#include "problem/text.hpp"

namespace tftune {
namespace {

struct LayerRules {
  std::string name;
  size_t rank;                         ///< 0 if the op takes either 3 or 4 axes.
  std::vector<std::string> settings;   ///< The dimensions and attributes that it has besides dims and op.
  std::vector<std::string> functions;  ///< The first is the default.
};

/// In the order of LayerKind.
const std::vector<LayerRules>& layer_rules() {
  static const std::vector<LayerRules> rules{{"conv2d", 4, {"outputs", "kernel", "stride", "groups", "pad"}, {}},
                                             {"matmul", 3, {"outputs", "transpose"}, {}},
                                             {"batch_norm", 4, {}, {}},
                                             {"layer_norm", 3, {}, {}},
                                             {"attention", 3, {"heads"}, {}},
                                             {"elementwise", 0, {"function"}, {"relu", "gelu", "bias", "add"}},
                                             {"pooling", 4, {"kernel", "stride", "pad", "function"}, {"max", "mean"}}};
  return rules;
}

// Made at load time, since a child that is forked while another thread makes a static waits for it for ever.
[[maybe_unused]] const bool layer_rules_listed = !layer_rules().empty();

constexpr std::array transpose_names{"none", "a", "b", "both"};
constexpr int64_t longest_window = 4096;

bool has_name(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

void keep_own_settings(const LayerRules& rules, Problem& problem) {
  const auto foreign = [&](const std::string& name) {
    return name != "dims" && name != "op" && !has_name(rules.settings, name);
  };
  const auto refuse = [&](const std::string& name) {
    reject("layout: {} has no '{}'; it has {}", rules.name, name,
           rules.settings.empty() ? "no settings" : fmt::format("{}", fmt::join(rules.settings, ", ")));
  };
  for (const auto& named : problem.shape) {
    if (foreign(named.first)) refuse(named.first);
  }
  for (const AttributeSpec& spec : layout_op().spec().attributes) {
    if (!foreign(spec.name)) continue;
    const auto given = problem.attributes.extract(spec.name);
    if (given && (spec.values.empty() || given.mapped() != spec.values.front())) refuse(spec.name);
  }
}

void check_layer_extents(const LayerDescription& layer) {
  const std::vector<int64_t>& dims = layer.dims;
  if (std::max(layer.kernel, layer.stride) > longest_window) {
    reject("layout: kernel and stride must be at most {}; got {} and {}", longest_window, layer.kernel, layer.stride);
  }
  if (dims.size() == 4 && layer.kernel > std::min(dims[2], dims[3]) + 2 * padding_of(layer)) {
    reject("layout: a kernel of {} does not fit an image of {}x{}", layer.kernel, dims[2], dims[3]);
  }
  if (dims[1] % layer.groups != 0 || layer.outputs % layer.groups != 0) {
    reject("layout: {} groups must divide the {} channels and the {} outputs", layer.groups, dims[1], layer.outputs);
  }
  if (dims[2] % layer.heads != 0) reject("layout: {} heads must divide the {} features", layer.heads, dims[2]);
  checked_elements(output_dims(layer), "layout: the output");
  const int64_t summed = dims[layer.op == LayerKind::matmul && !layer.transpose_a ? 2 : 1];
  checked_elements(std::array{layer.outputs, summed, layer.kernel, layer.kernel}, "layout: the weights");
  if (layer.op == LayerKind::attention) {
    checked_elements(std::array{layer.heads, dims[1], dims[1]}, "layout: the scores");
  }
}

}  // namespace

std::string to_string(LayerKind kind) {
  const auto index = static_cast<size_t>(kind);
  if (index >= layer_rules().size()) reject("{} is not a LayerKind", static_cast<int>(kind));
  return layer_rules()[index].name;
}

LayerKind parse_layer_kind(std::string_view name) {
  std::vector<std::string> names;
  for (const LayerRules& rules : layer_rules()) names.push_back(rules.name);
  const auto found = std::ranges::find(names, lower_case(trim(name)));
  if (found == names.end()) reject("layout: op must be one of {}; got '{}'", fmt::join(names, ", "), name);
  return static_cast<LayerKind>(found - names.begin());
}

Problem layer_problem(const LayerDescription& layer) {
  Problem problem{.op = "layout",
                  .shape = {{"dims", layer.dims},
                            {"kernel", {layer.kernel}},
                            {"stride", {layer.stride}},
                            {"groups", {layer.groups}},
                            {"heads", {layer.heads}}},
                  .attributes = {{"op", to_string(layer.op)},
                                 {"pad", layer.padded ? "same" : "none"},
                                 {"transpose", transpose_names[layer.transpose_a + 2 * layer.transpose_b]}},
                  .threads = 1};
  if (layer.outputs != 0) problem.shape["outputs"] = {layer.outputs};
  if (!layer.function.empty()) problem.attributes["function"] = layer.function;
  return problem;
}

void normalize_layer(Problem& problem) {
  const LayerRules& rules = layer_rules()[static_cast<size_t>(parse_layer_kind(problem.attributes.at("op")))];
  const size_t rank = problem.shape.at("dims").size();
  if (rules.rank == 0 ? rank != 3 && rank != 4 : rank != rules.rank) {
    reject("layout: the dims of {} are {}; got {} extents", rules.name,
           rules.rank == 4   ? "N, C, H, W"
           : rules.rank == 3 ? "B, S, F"
                             : "N, C, H, W or B, S, F",
           rank);
  }
  keep_own_settings(rules, problem);
  // Keep outputs=1 in the key: an omitted `outputs` means as many as the input has, not 1.
  if (has_name(rules.settings, "outputs")) problem.shape.try_emplace("outputs", std::vector<int64_t>{1});
  if (!rules.functions.empty()) {
    std::string& function = problem.attributes.try_emplace("function", rules.functions.front()).first->second;
    if (!has_name(rules.functions, lower_case(trim(function)))) {
      reject("layout: the function of {} must be one of {}; got '{}'", rules.name, fmt::join(rules.functions, ", "),
             function);
    }
    function = lower_case(trim(function));
  }
  check_layer_extents(layer_of(problem));
}

LayerDescription layer_of(const Problem& problem) {
  const auto attribute = [&](const char* name) {
    return problem.attributes.contains(name) ? problem.attributes.at(name) : "";
  };
  const std::string transpose = attribute("transpose");
  return {.op = parse_layer_kind(attribute("op")),
          .dims = problem.shape.at("dims"),
          .outputs = problem.shape.contains("outputs") ? dimension(problem, "outputs") : 0,
          .kernel = dimension(problem, "kernel"),
          .stride = dimension(problem, "stride"),
          .padded = attribute("pad") != "none",
          .groups = dimension(problem, "groups"),
          .heads = dimension(problem, "heads"),
          .transpose_a = transpose == "a" || transpose == "both",
          .transpose_b = transpose == "b" || transpose == "both",
          .function = attribute("function")};
}

std::vector<int64_t> input_dims(const LayerDescription& layer) {
  std::vector<int64_t> dims = layer.dims;
  if (layer.op == LayerKind::attention) dims[2] *= 3;
  return dims;
}

std::vector<int64_t> output_dims(const LayerDescription& layer) {
  const std::vector<int64_t>& in = layer.dims;
  if (layer.op == LayerKind::matmul) return {in[0], in[layer.transpose_a ? 2 : 1], layer.outputs};
  if (in.size() == 3) return in;
  const auto windows = [&](int64_t side) { return (side + 2 * padding_of(layer) - layer.kernel) / layer.stride + 1; };
  return {in[0], layer.op == LayerKind::conv2d ? layer.outputs : in[1], windows(in[2]), windows(in[3])};
}

std::vector<std::string> layouts_for(const CpuInfo& cpu, const LayerDescription& layer) {
  std::vector<std::string> layouts = plain_layouts(layer.dims.size());
  const std::string blocked = blocked_layout(cpu);
  const int64_t block = channel_block(blocked);
  if (layer.dims.size() == 4 && output_dims(layer)[1] % block == 0 &&
      (layer.dims[1] % block == 0 || layer.dims[1] < block)) {
    layouts.push_back(blocked);
  }
  return layouts;
}

std::string input_layout(const LayerDescription& layer, const std::string& layout) {
  return layer.dims[1] < channel_block(layout) ? "NCHW" : layout;
}

std::string layout_by_rule(const LayerDescription& layer, bool matrix_units) {
  const bool convolves = layer.op == LayerKind::conv2d;
  if ((convolves || layer.op == LayerKind::pooling) && matrix_units) return "NHWC";
  if (convolves && layer.kernel > 1 && layer.stride > 1) return "NHWC";
  return layer.dims.size() == 4 ? "NCHW" : "BSF";
}

std::string default_layout(const CpuInfo& cpu, const LayerDescription& layer, bool allow_blocked) {
  if (layer.op == LayerKind::conv2d) return "NHWC";
  std::string blocked = blocked_layout(cpu);
  const int64_t block = channel_block(blocked);
  // Pooling and batch norm gain from vectors of channels, so they need enough channels to fill one. The other ops run
  // equally fast in every layout.
  if ((layer.op != LayerKind::pooling && layer.op != LayerKind::batch_norm) || layer.dims[1] < block) {
    return layout_by_rule(layer, has_extension(cpu, "amx_tile"));
  }
  // oneDNN may have only reference kernels for blocked layouts on other CPUs.
  const bool has_kernels = has_extension(cpu, "avx2");
  if (allow_blocked && has_kernels && layer.dims[1] % block == 0) return blocked;
  return "NHWC";
}

}  // namespace tftune
