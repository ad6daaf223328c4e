#include "problem/json.hpp"

#include "base/fail.hpp"
#include "problem/op.hpp"

namespace tftune {
namespace {

/// A name from a fixed set, all of which are in lower case.
std::string name_at(const Json& object, const std::string& key) { return lower_case(trim(text_at(object, key))); }

}  // namespace

Json shape_json(const Shape& shape) {
  Json json = Json::object();
  for (const auto& [name, extents] : shape) json[name] = extents.size() == 1 ? Json(extents[0]) : Json(extents);
  return json;
}

Json config_json(const Config& config) {
  Json json = Json::object();
  for (const auto& [name, value] : config) json[name] = std::visit([](const auto& held) { return Json(held); }, value);
  return json;
}

Json problem_json(const Problem& problem) {
  return {{"op", problem.op},
          {"device", problem.device},
          {"dtype", problem.dtype},
          {"shape", shape_json(problem.shape)},
          {"attributes", problem.attributes},
          {"threads", problem.threads},
          {"cache", to_string(problem.cache)}};
}

Shape shape_from(const Json& json) {
  Shape shape;
  for (const auto& [name, value] : json.items()) {
    for (const Json& extent : value.is_array() ? value : Json::array({value})) {
      shape[name].push_back(integer_from(extent, name, 1, INT64_MAX));
    }
  }
  return shape;
}

Config config_from(const Json& json) {
  Config config;
  for (const auto& [name, value] : json.items()) {
    if (value.is_string()) {
      config[name] = value.get<std::string>();
    } else {
      config[name] = integer_from(value, name, INT64_MIN, INT64_MAX);
    }
  }
  return config;
}

Problem problem_from(const Json& json) {
  Problem problem{.op = name_at(json, "op"),
                  .dtype = name_at(json, "dtype"),
                  .shape = shape_from(object_at(json, "shape")),
                  .threads = static_cast<int>(integer_at(json, "threads", 1, INT32_MAX))};
  if (json.contains("device")) problem.device = name_at(json, "device");
  if (problem.device != "cpu" && !problem.device.starts_with("gpu") && !is_cuda(problem.device))
    reject("'device' must be cpu, gpu:N or cuda:N; got '{}'", problem.device);
  const Json& attributes = object_at(json, "attributes");
  for (const auto& attribute : attributes.items()) {
    problem.attributes[attribute.key()] = spelled_as_listed(attribute.key(), text_at(attributes, attribute.key()));
  }
  const std::string cache = name_at(json, "cache");
  if (cache != "hot" && cache != "cold") reject("'cache' must be \"hot\" or \"cold\"; got \"{}\"", cache);
  problem.cache = cache == "hot" ? CacheState::hot : CacheState::cold;
  return problem;
}

}  // namespace tftune
