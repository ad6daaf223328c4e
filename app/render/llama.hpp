// The last output of `tune --with`: tokens a second without and with tftune.
#pragma once

#include "base/json.hpp"
#include "llama/trials.hpp"

namespace tftune::app {

std::string llama_gain_text(const LlamaGain& gain);
Json llama_gain_json(const LlamaGain& gain);

}  // namespace tftune::app
