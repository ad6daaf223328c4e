// Finds a model's attention layers, which the shapes of its tensors do not tell.
#pragma once

#include "tune/workload/checkpoint.hpp"

namespace tftune {

/// Whether add_gguf_attention reads this key of a GGUF's metadata. The key is without the architecture's name.
bool describes_attention(std::string_view key);

/// Adds the layers as llama.cpp runs them.
void add_gguf_attention(const Checkpoint& checkpoint, Model& model);

/// Adds nothing if the config states no heads and its architecture is unknown. The linear layers are of use without
/// attention, so a bad field gives a note and no error.
void add_config_attention(const ModelConfig& config, Model& model);

}  // namespace tftune
