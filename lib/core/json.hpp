// JSON with limits, and the JSON forms of shapes, configs and problems that profiles, workers and the CLI share.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

#include "tftune/problem.hpp"

namespace tftune {

using Json = nlohmann::json;

constexpr size_t max_json_depth = 64;

/// Sees each object as it closes, with the keys that lead to it (an array adds none). It may empty the object, and so
/// keep a large document from being held whole.
using JsonVisitor = std::function<void(const std::vector<std::string>& keys, Json& object)>;

/// Throws for a syntax error, a key given twice and nesting past max_json_depth.
Json parse_json(std::string_view text, const JsonVisitor& visit = {});

/// As parse_json, with the file's name in every message.
Json read_json(const std::filesystem::path& file, int64_t limit_bytes);

/// On one line if `indent` is negative. Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json, int indent = -1);

// Members of an object. Each throws, naming the key, if it is missing or of another type.
const Json& object_at(const Json& object, const std::string& key);
const Json& array_at(const Json& object, const std::string& key);
const std::string& text_at(const Json& object, const std::string& key);
double number_at(const Json& object, const std::string& key);
int64_t integer_at(const Json& object, const std::string& key, int64_t low = 0, int64_t high = INT64_MAX);

Json shape_json(const Shape& shape);
Json config_json(const Config& config);
Json problem_json(const Problem& problem);
Shape shape_from(const Json& json);
Config config_from(const Json& json);

/// "device" may be absent, as in a profile, where the enclosing section names it.
Problem problem_from(const Json& json);

}  // namespace tftune
