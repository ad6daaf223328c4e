#include "tune/layout/network.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "problem/json.hpp"

namespace tftune {
namespace {

/// A misspelled key would otherwise plan another network than the one meant.
void require_known_keys(const Json& json, const std::vector<std::string>& known) {
  if (!json.is_object()) reject("must be an object; got {}", dump(json).substr(0, 60));
  for (const auto& member : json.items()) {
    if (std::ranges::count(known, member.key()) == 0) {
      reject("unknown key '{}'; the keys are {}", member.key().substr(0, 60), fmt::join(known, ", "));
    }
  }
}

NetworkOp parse_network_op(const Json& json, std::vector<int64_t> dims) {
  const OpSpec& spec = layout_op().spec();
  std::vector<std::string> keys{"name"};
  for (const AttributeSpec& attribute : spec.attributes) keys.push_back(attribute.name);
  for (const DimensionSpec& dimension : spec.dimensions) {
    if (dimension.optional) keys.push_back(dimension.name);
  }
  require_known_keys(json, keys);
  if (parse_layer_kind(text_at(json, "op")) == LayerKind::attention && dims.size() == 3) {
    if (dims[2] % 3 != 0)
      reject("attention takes Q, K and V side by side, so a multiple of 3 features; got {}", dims[2]);
    dims[2] /= 3;
  }
  Problem problem{.shape = {{"dims", dims}}, .threads = 1};
  for (const AttributeSpec& attribute : spec.attributes) {
    if (!json.contains(attribute.name)) continue;
    problem.attributes[attribute.name] = spelled_as_listed(attribute.name, text_at(json, attribute.name));
  }
  for (const DimensionSpec& dimension : spec.dimensions) {
    if (json.contains(dimension.name)) problem.shape[dimension.name] = {integer_at(json, dimension.name, 1)};
  }
  return {json.contains("name") ? text_at(json, "name") : "", layout_op().canonical(problem)};
}

}  // namespace

Network parse_network(const Json& json) {
  require_known_keys(json, {"description", "dims", "input_layout", "ops", "output_layout"});
  std::vector<int64_t> dims = shape_from({{"dims", array_at(json, "dims")}})["dims"];
  const auto layout_at = [&](const char* key, const std::string& usual) {
    if (!json.contains(key)) return usual;
    const std::string& name = text_at(json, key);
    return in_context(key, [&] { return checked_layout_name(name, dims); });
  };
  Network network{layout_at("input_layout", plain_layouts(dims.size()).front()), {}, {}};
  const Json& ops = array_at(json, "ops");
  if (ops.empty() || ops.size() > max_network_ops) {
    reject("'ops' must list from 1 to {} ops; got {}", max_network_ops, ops.size());
  }
  for (const Json& op : ops) {
    network.ops.push_back(
        in_context(fmt::format("op {}", network.ops.size() + 1), [&] { return parse_network_op(op, dims); }));
    dims = output_dims(layer_of(network.ops.back().problem));
  }
  network.output_layout = layout_at("output_layout", "");
  return network;
}

Network read_network(const std::filesystem::path& file) {
  const Json json = read_json(file, max_network_bytes);
  return in_context(file.string(), [&] { return parse_network(json); });
}

}  // namespace tftune
