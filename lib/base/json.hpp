// Reads JSON within limits of size and depth, and takes checked members from objects.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

namespace tftune {

using Json = nlohmann::json;

constexpr size_t max_json_depth = 64;

/// Sees each object as it closes, with the keys that lead to it (an array adds none). It may empty the object, and so
/// keep a large document from being held whole.
using JsonVisitor = std::function<void(const std::vector<std::string>& keys, Json& object)>;

/// Throws for a syntax error, a key given twice and nesting past max_json_depth.
Json parse_json(std::string_view text, const JsonVisitor& visit = {});

/// As parse_json, but a number with a fraction or an exponent becomes the text that spells it.
Json parse_json_as_spelled(std::string_view text);

/// As parse_json, with the file's name in every message. The file is parsed as it is read, and is never held whole.
Json read_json(const std::filesystem::path& file, int64_t limit_bytes, const JsonVisitor& visit = {});

/// On one line if `indent` is negative. Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json, int indent = -1);

/// For a path or an argument, which need not be UTF-8 as JSON's text must.
Json bytes_json(std::string_view text);
std::string text_from_bytes(const Json& bytes);

// Members of an object. Each throws, naming the key, if it is missing or of another type.
const Json& object_at(const Json& object, std::string_view key);
const Json& array_at(const Json& object, std::string_view key);
const std::string& text_at(const Json& object, std::string_view key);
double number_at(const Json& object, std::string_view key);
int64_t integer_at(const Json& object, std::string_view key, int64_t low = 0, int64_t high = INT64_MAX);

/// As integer_at, for a value that is already at hand. `key` names it in the message.
int64_t integer_from(const Json& value, std::string_view key, int64_t low, int64_t high);

}  // namespace tftune
