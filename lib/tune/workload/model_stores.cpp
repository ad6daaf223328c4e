#include "tune/workload/model_stores.hpp"

#include <algorithm>
#include <fstream>
#include <set>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "tune/measure/command.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// The files below a folder, from there and in order. There are none if it cannot be read.
std::set<fs::path> files_below(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code fault;
  for (fs::recursive_directory_iterator at(folder, fs::directory_options::skip_permission_denied, fault), end;
       at != end; at.increment(fault)) {
    if (at->is_regular_file(fault)) files.insert(at->path().lexically_relative(folder));
  }
  return files;
}

/// The second is that of the service which Ollama's installer sets up.
std::vector<fs::path> ollama_stores() {
  if (const std::string named = variable_in({}, "OLLAMA_MODELS"); !named.empty()) return {named};
  return {fs::path(variable_in({}, "HOME")) / ".ollama/models", "/usr/share/ollama/.ollama/models"};
}

fs::path weights_in_manifest(const fs::path& store, const fs::path& manifest) {
  const Json json = read_json(manifest, mebi);
  return in_context(manifest.string(), [&] {
    for (const Json& layer : array_at(json, "layers")) {
      if (text_at(layer, "mediaType") == "application/vnd.ollama.image.model")
        return store / "blobs" / fs::path(replaced(text_at(layer, "digest"), ":", "-")).filename();
    }
    reject("it lists no GGUF; the model may be one that runs in the cloud");
  });
}

fs::path hub_cache() {
  constexpr std::array<std::pair<const char*, const char*>, 5> places{{{"LLAMA_CACHE", ""},
                                                                       {"HF_HUB_CACHE", ""},
                                                                       {"HUGGINGFACE_HUB_CACHE", ""},
                                                                       {"HF_HOME", "hub"},
                                                                       {"XDG_CACHE_HOME", "huggingface/hub"}}};
  for (const auto& [variable, below] : places) {
    if (const std::string folder = variable_in({}, variable); !folder.empty()) return fs::path(folder) / below;
  }
  return fs::path(variable_in({}, "HOME")) / ".cache/huggingface/hub";
}

bool is_companion(const fs::path& file) {
  return std::ranges::any_of(std::array{"mmproj", "mtp-", "eagle3-", "dflash-", "dspark-"}, [&](const char* mark) {
    return file.filename().native().find(mark) != std::string::npos;
  });
}

/// As a whole word, so that F16 is not found in BF16.
bool has_quant(const fs::path& file, const std::string& quant) {
  const std::string words = replaced(replaced(lower_case("-" + file.native()), ".", "-"), "/", "-");
  return words.find("-" + replaced(lower_case(quant), ".", "-") + "-") != std::string::npos;
}

}  // namespace

std::optional<fs::path> ollama_model(const std::string& name) {
  // A manifest is HOST/NAMESPACE/MODEL/TAG.
  std::string ending = lower_case(trim(name));
  if (ending.find('/') == std::string::npos) ending.insert(0, "library/");
  const size_t colon = ending.find(':', ending.rfind('/'));
  ending = "/" + (colon == std::string::npos ? ending + "/latest" : ending.replace(colon, 1, "/"));
  for (const fs::path& store : ollama_stores()) {
    for (const fs::path& manifest : files_below(store / "manifests")) {
      if (lower_case("/" + manifest.native()).ends_with(ending))
        return weights_in_manifest(store, store / "manifests" / manifest);
    }
  }
  return std::nullopt;
}

std::string ollama_stores_in_words() {
  constexpr size_t most_names = 5;
  std::vector<std::string> stores, names;
  for (const fs::path& store : ollama_stores()) {
    std::error_code fault;
    const fs::directory_iterator manifests(store / "manifests", fault);
    stores.push_back(store.string() + (fault == std::errc::permission_denied ? " (no permission)" : ""));
    for (const fs::path& manifest : files_below(store / "manifests")) {
      const fs::path model = manifest.parent_path(), owner = model.parent_path().filename();
      names.push_back(fmt::format("{}{}:{}", owner == "library" ? "" : owner.string() + "/", model.filename().string(),
                                  manifest.filename().string()));
    }
  }
  if (names.size() > most_names) (names.erase(names.begin() + most_names, names.end() - 1))->assign("...");
  return fmt::format("{}{}{}", fmt::join(stores, " or "), names.empty() ? "" : ", which has ", fmt::join(names, ", "));
}

std::optional<HubModel> hub_model(const std::string& name, const std::string& file) {
  const size_t colon = std::min(name.find(':'), name.size());
  const fs::path repository = hub_cache() / ("models--" + replaced(name.substr(0, colon), "/", "--"));
  std::string commit;
  if (!(std::ifstream(repository / "refs/main") >> commit)) return std::nullopt;
  const fs::path snapshot = repository / "snapshots" / commit;
  std::set<fs::path> files = files_below(snapshot);
  const bool has_companions = std::erase_if(files, is_companion) > 0;
  std::erase_if(files, [&](const fs::path& one) {
    const auto has = [&](const char* text) { return one.filename().native().find(text) != std::string::npos; };
    return file.empty() ? one.extension() != ".gguf" || has("imatrix") || (has("-of-0") && !has("-00001-of-"))
                        : one != file;
  });
  const bool any = !file.empty() || colon == name.size();
  // An empty quant stands for the first file of all.
  for (const std::string& quant :
       any ? std::vector<std::string>{"Q4_K_M", "Q8_0", ""} : std::vector{name.substr(colon + 1)}) {
    for (const fs::path& one : files) {
      if (quant.empty() || has_quant(one, quant)) return HubModel{snapshot / one, has_companions};
    }
  }
  return std::nullopt;
}

}  // namespace tftune
