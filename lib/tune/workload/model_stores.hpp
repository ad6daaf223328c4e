// Finds a GGUF by the name under which Ollama or llama.cpp has downloaded it. Nothing is fetched.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tftune {

/// The weights of "[HOST/][NAMESPACE/]MODEL[:TAG]", in any letter case; nothing if no store has the name.
std::optional<std::filesystem::path> ollama_model(const std::string& name);

/// Says where Ollama's models were looked for, and names some that are there.
std::string ollama_stores_in_words();

struct HubModel {
  std::filesystem::path file;
  bool has_companions;  ///< Such as a projector for images, which llama.cpp loads with it.
};

/// The file that llama.cpp takes from its cache for `-hf USER/REPO[:QUANT]`, or with `-hff FILE`; nothing if it has yet
/// to download it.
std::optional<HubModel> hub_model(const std::string& name, const std::string& file = "");

}  // namespace tftune
