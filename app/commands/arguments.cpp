#include "commands/arguments.hpp"

#include <charconv>

#include "base/fail.hpp"
#include "tune/workload/attention_jobs.hpp"

namespace tftune::app {
namespace {

/// Nothing unless the whole text is a whole number, perhaps with a suffix. Throws if it overflows.
std::optional<int64_t> whole_number(std::string_view text, std::string_view what) {
  static const std::map<std::string, int64_t> suffixes{{"", 1},          {"ki", kibi},        {"mi", mebi},
                                                       {"gi", gibi},     {"ti", kibi * gibi}, {"k", 1000},
                                                       {"m", 1'000'000}, {"g", 1'000'000'000}};
  int64_t value = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), value);
  const auto suffix = suffixes.find(lower_case({rest, text.end()}));
  if (status == std::errc::invalid_argument || suffix == suffixes.end()) return std::nullopt;
  if (status != std::errc() || __builtin_mul_overflow(value, suffix->second, &value))
    reject("{} is too large: {} overflows", what, text);
  return value;
}

/// The pairs of "a=1,b=2", with names in lower case unless `as_typed`. A piece without "=" continues the value before
/// it.
std::map<std::string, std::string> assignments(std::string_view text, std::string_view option, std::string_view example,
                                               bool as_typed = false) {
  std::map<std::string, std::string> pairs;
  std::string* last = nullptr;
  for (const std::string& piece : split(text, ',')) {
    const size_t equals = piece.find('=');
    if (piece.empty() && last != nullptr) continue;
    if (equals == std::string::npos && last != nullptr) {
      *last += "," + piece;
      continue;
    }
    if (equals == std::string::npos || equals == 0)
      reject("{} takes NAME=VALUE, as in {}; got '{}'", option, example, text);
    const std::string name(trim(piece.substr(0, equals)));
    const auto [pair, added] = pairs.try_emplace(as_typed ? name : lower_case(name), trim(piece.substr(equals + 1)));
    if (!added) reject("{} gives {} twice", option, pair->first);
    last = &pair->second;
  }
  return pairs;
}

std::string one_of(const std::string& text, std::string_view option, std::initializer_list<std::string_view> values) {
  std::string value = lower_case(trim(text));
  if (!text.empty() && std::ranges::count(values, value) == 0)
    reject("{} must be {}; got '{}'", option, fmt::join(std::span(values), " or "), text);
  return value;
}

std::string parse_device(const std::string& text) {
  std::string device = lower_case(trim(text));
  if (text.empty() || device == "cpu" || device == "gpu" || device == "cuda") return device;
  const std::string kind = device_kind(device);
  const bool numbered = kind == "gpu" || kind == "cuda";
  const int64_t index = numbered ? whole_number(device.substr(kind.size() + 1), "--device").value_or(-1) : -1;
  if (index < 0) reject("--device must be cpu, gpu or gpu:N, or for a spec cuda:N; got '{}'", text);
  return fmt::format("{}:{}", kind, index);
}

}  // namespace

int64_t parse_count(std::string_view text, std::string_view what) {
  const auto value = whole_number(trim(text), what);
  if (!value) reject("{} must be a whole number, such as 4096 or 1Mi; got '{}'", what, text);
  if (*value < 1) reject("{} must be at least 1; got {}", what, text);
  return *value;
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  for (const auto& [name, value] : assignments(text, "--shape", "n=1Mi or m=8,n=4096,k=4096")) {
    for (const std::string& extent : split(lower_case(value), 'x'))
      shape[name].push_back(parse_count(extent, "--shape: " + name));
  }
  return shape;
}

Config parse_config(std::string_view text, bool as_typed) {
  Config config;
  for (const auto& [name, value] : assignments(text, "--config", "threads=2", as_typed)) {
    if (const auto number = whole_number(value, "--config: " + name);
        number && (!as_typed || std::to_string(*number) == value)) {
      config[name] = *number;
    } else {
      config[name] = as_typed ? value : lower_case(value);
    }
  }
  return config;
}

double parse_seconds(std::string_view text) {
  static const std::map<std::string, double> units{{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                   {"m", 60}, {"min", 60},  {"h", 3600}};
  text = trim(text);
  double value = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), value);
  const auto unit = units.find(lower_case(trim({rest, text.end()})));
  if (status != std::errc() || unit == units.end() || !(value > 0 && value < 1e9)) {
    reject("--budget must be a time above zero, such as 30s, 5m or 1h; got '{}'", text);
  }
  return value * unit->second;
}

const CLI::Validator& not_empty() {
  static const CLI::Validator validator(
      [](const std::string& value) { return value.empty() ? "the value is empty" : ""; }, "");
  return validator;
}

void Selectors::add_to(CLI::App& parser) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    add_value(parser, name, value, type, help)->group("Selectors");
  };
  add("--op", ops_, "OP", "An op from `tftune ops`; default: all");
  add("--shape", shapes_, "SHAPE", "n=1Mi, m=8,n=4096,k=4096 or dims=32x64x56x56; default: the op's standard sizes");
  add("--dtype", dtype_, "TYPE", "The data type; default: the op's first");
  add("--attr", attributes_, "K=V", "An attribute, such as b=transposed");
  add("--device", device_, "DEVICE", "cpu, gpu (the best hardware GPU) or gpu:N; for a spec also cuda:N");
  add("--threads", threads_, "N,...", "Thread budgets; default: all that this process may use");
  add("--cache", cache_, "hot|cold", "Whether weights and state are still cached at the next call");
  add("--model", model_, "PATH", "A model's folder, config.json, .safetensors or .gguf file, or its name in Ollama");
  add("--batch", batches_, "N,...", "The model's batch sizes, in rows; default: 1,8,64,512");
  add("--context", context_, "TOKENS", "The depth to which the model's context fills; default: 8192, or its limit");
  add("--for", purpose_, "USE", "inference (no optimizer) or training (unpacked weights, head at every batch)");
  add("--workload", recording_, "FILE", "The problems that an application logged under TFTUNE_RECORD=FILE");
  add("--spec", spec_, "FILE", "A program of your own: its knobs, and the commands that build, run and check it");
}

Selection Selectors::parse() const {
  Selection selection{.dtype = lower_case(trim(dtype_)),
                      .device = parse_device(device_),
                      .model = model_,
                      .purpose = one_of(purpose_, "--for", {"inference", "training"}),
                      .recording = recording_,
                      .spec = spec_};
  for (const std::string& ops : ops_) std::ranges::copy(split(lower_case(ops), ','), std::back_inserter(selection.ops));
  std::ranges::transform(shapes_, std::back_inserter(selection.shapes), parse_shape);
  if (!attributes_.empty()) {
    for (const auto& [name, value] :
         assignments(fmt::format("{}", fmt::join(attributes_, ",")), "--attr", "b=transposed")) {
      selection.attributes[name] = spelled_as_listed(name, value);
    }
  }
  if (!cache_.empty())
    selection.cache = one_of(cache_, "--cache", {"hot", "cold"}) == "hot" ? CacheState::hot : CacheState::cold;
  for (const std::string& threads : threads_.empty() ? std::vector<std::string>{} : split(threads_, ',')) {
    selection.threads.push_back(static_cast<int>(std::min<int64_t>(parse_count(threads, "--threads"), INT32_MAX)));
  }
  for (const std::string& batch : batches_.empty() ? std::vector<std::string>{} : split(batches_, ',')) {
    selection.batches.push_back(parse_count(batch, "--batch"));
  }
  if (!context_.empty()) selection.context = parse_count(context_, "--context");
  if (selection.context > max_context)
    reject("--context is past the limit of {} tokens; got {}", max_context, context_);
  return selection;
}

}  // namespace tftune::app
