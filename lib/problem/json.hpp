// The JSON forms of shapes, configs and problems, which profiles, workers and the commands share.
#pragma once

#include "base/json.hpp"
#include "tftune/problem.hpp"

namespace tftune {

Json shape_json(const Shape& shape);
Json config_json(const Config& config);
Json problem_json(const Problem& problem);
Shape shape_from(const Json& json);
Config config_from(const Json& json);

/// "device" may be absent, as in a profile, where the enclosing section names it.
Problem problem_from(const Json& json);

}  // namespace tftune
