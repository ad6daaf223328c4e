// Picks the most informative file in a model's folder, and the reader for it.
#include <algorithm>

#include "base/fail.hpp"
#include "tune/workload/model_attention.hpp"
#include "tune/workload/model_stores.hpp"

namespace tftune {
namespace {

bool named(const std::filesystem::path& file, std::string_view ending) {
  return lower_case(file.filename().string()).ends_with(ending);
}

/// A GGUF is known by its content too, since Ollama and Hugging Face store files under their hashes.
bool is_of_kind(const std::filesystem::path& file, std::string_view ending) {
  return named(file, ending) || (ending == ".gguf" && is_gguf(file));
}

/// Weights give exact shapes for any architecture, so they go before the config.
std::filesystem::path model_file_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code unreadable;
  for (const auto& file : std::filesystem::directory_iterator(folder, unreadable)) {
    if (!file.path().filename().string().starts_with('.')) files.push_back(file.path());
  }
  if (unreadable) reject("cannot read {}: {}", folder.string(), unreadable.message());
  std::ranges::sort(files);
  const auto have = [&](std::string_view ending) {
    std::vector<std::filesystem::path> found;
    std::ranges::copy_if(files, std::back_inserter(found), [&](const auto& file) { return is_of_kind(file, ending); });
    return found;
  };
  const auto exactly = [&](std::string_view name) {
    auto found = have(name);
    std::erase_if(found, [&](const auto& file) { return file.filename().string().size() != name.size(); });
    return found;
  };
  const auto whole = [&](std::string_view ending) {
    auto found = have(ending);
    // The first part of a split GGUF file stands for all of them. Safetensors shards need their index.
    std::erase_if(found, [&](const auto& file) {
      const std::string name = file.filename().string();
      return name.find("-of-0") != std::string::npos &&
             (ending != ".gguf" || name.find("-00001-of-") == std::string::npos);
    });
    return found;
  };
  // An index is small and often fetched without the shards that it names.
  const auto indexes =
      have(".safetensors").empty() ? std::vector<std::filesystem::path>{} : have(".safetensors.index.json");
  for (const auto& found :
       {exactly("model.safetensors"), indexes, whole(".safetensors"), whole(".gguf"), exactly("config.json")}) {
    if (found.size() == 1) return found.front();
    if (found.size() > 1) {
      reject("{} holds several models, such as {} and {}: name the file", folder.string(), found[0].filename().string(),
             found[1].filename().string());
    }
  }
  reject("{} holds no config.json, .safetensors or .gguf file", folder.string());
}

/// Fills in what the weights do not say from the config.json beside them. The weights are usable without it, so a
/// broken one gives a note and no error.
std::optional<ModelConfig> consult_config(const std::filesystem::path& file, ModelFacts& facts,
                                          std::vector<std::string>& notes) {
  std::error_code missing;
  if (!std::filesystem::is_regular_file(file, missing)) return std::nullopt;
  try {
    const Json json = read_json(file, max_config_bytes);
    const ModelFacts stated = in_context(file.string(), [&] { return ModelConfig(json).facts(); });
    if (facts.task == ModelTask::unstated) facts.task = stated.task;
    if (facts.experts_used == 0) facts.experts_used = stated.experts_used;
    facts.width = stated.width;
    return ModelConfig(json);
  } catch (const Error& error) {
    notes.push_back(fmt::format("the config beside the weights is not used: {}", error.what()));
    return std::nullopt;
  }
}

Model read_stored_model(const std::string& name) {
  std::error_code missing;
  if (const auto blob = ollama_model(name)) {
    if (!std::filesystem::exists(*blob, missing)) reject("Ollama has {}, but not its file {}", name, blob->string());
    Model model = read_model(*blob);
    model.is_ollamas = true;
    return model;
  }
  if (const auto cached = hub_model(name)) return read_model(cached->file);
  const std::filesystem::path path = name;
  const bool is_path = path.is_absolute() || name.starts_with('.') || named(path, ".json") ||
                       named(path, ".safetensors") || named(path, ".gguf");
  reject("no model at {}: there is no such file or folder{}", name,
         is_path ? "" : ", and no such name in llama.cpp's cache or in " + ollama_stores_in_words());
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  if (std::error_code missing; !std::filesystem::exists(path, missing)) return read_stored_model(path);
  const std::filesystem::path file = std::filesystem::is_directory(path) ? model_file_in(path) : path;
  const auto reader = is_of_kind(file, ".gguf")     ? read_gguf
                      : named(file, ".safetensors") ? read_safetensors
                      : named(file, ".index.json")  ? read_safetensors_index
                                                    : nullptr;
  if (reader == nullptr && named(file, ".bin")) {
    reject(
        "{} is no config.json, safetensors or GGUF file. To tune for whisper.cpp, record a run with "
        "`tftune run --record`",
        file.string());
  }
  if (reader == nullptr) return read_model_config(file);
  Checkpoint checkpoint = reader(file);
  std::vector<std::string> notes;
  const auto config = consult_config(file.parent_path() / "config.json", checkpoint.facts, notes);
  Model model = in_context(file.string(), [&] { return model_of_checkpoint(checkpoint); });
  if (reader == read_gguf) {
    model.gguf = file;
    add_gguf_attention(checkpoint, model);
  } else if (config) {
    add_config_attention(*config, model);
  }
  model.notes.insert(model.notes.begin(), notes.begin(), notes.end());
  return model;
}

}  // namespace tftune
