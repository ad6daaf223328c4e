// Parses a JSON file as it is read, so that neither its text nor the parts that a visitor empties are held whole.
#pragma once

#include "core/json.hpp"

namespace tftune {

/// As read_json. What `visit` throws also gets the file's name.
Json stream_json(const std::filesystem::path& file, int64_t limit_bytes, const JsonVisitor& visit);

}  // namespace tftune
