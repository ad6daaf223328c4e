// The output of `bench --with`, and the last of `tune --with`: tokens a second without and with tftune.
#pragma once

#include "base/json.hpp"
#include "tune/llama/gain.hpp"

namespace tftune::app {

std::string llama_gain_text(const llama::Gain& gain);
Json llama_gain_json(const llama::Gain& gain);

}  // namespace tftune::app
