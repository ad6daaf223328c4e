#include "bindings/ggml/intake.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "bindings/ggml/pages.hpp"
#include "bindings/ggml/race.hpp"
#include "bindings/ggml/table.hpp"
#include "bindings/ggml/variables.hpp"
#include "bindings/ggml/weight.hpp"
#include "tftune/memory.hpp"

namespace tftune::ggml {
namespace {

/// Fewer rows than a panel has would be packed again in each call.
constexpr int64_t fewest_weight_rows = 64;

/// ggml can run a mapped file that is larger than memory, but packed weights cannot be paged back in from it. The rest
/// of the free memory is for the host's caches, whose size is not known yet.
constexpr double most_memory_share = 0.5;

/// Whether llama.cpp's flags or variables tell it to read the model's file rather than map it. ggml is not told.
bool is_told_not_to_map() {
  std::string text;
  for (const char* file : {"/proc/self/cmdline", "/proc/self/environ"}) {
    std::ifstream words(file);
    for (std::string word; std::getline(words, word, '\0');) text += in_lower_case(word) + " ";
  }
  std::ranges::replace(text, '_', '-');
  std::ranges::replace(text, '=', ' ');
  return std::ranges::any_of(
      std::array{"-no-mmap ", "-mmap 0 ", "-mmap false ", "-mmap off ", "-mmp 0 ", "-dio ", "-direct-io ", "-lm none ",
                 "-lm mlock ", "-lm dio ", "-load-mode none ", "-load-mode mlock ", "-load-mode dio "},
      [&](const char* option) { return text.find(option) != std::string::npos; });
}

}  // namespace

Intake::Intake(const Host& host, const Context& context) : host_(host), context_(context) {
  const std::vector<WeightFormat> formats = weight_formats();
  for (const std::string& word : words_in("TFTUNE_GGML_FORMATS")) {
    if (word != "all" && std::ranges::count(formats, word, &WeightFormat::name) == 0)
      say(fmt::format("TFTUNE_GGML_FORMATS names '{}', which is not one of matmul's formats", word));
    if (!named_formats_) named_formats_.emplace();
    named_formats_->insert(word);
  }
  // A recording must hold the program's products alone, and not those of a race.
  if (!named_formats_ && !words_in("TFTUNE_RECORD").empty()) named_formats_.emplace().insert("all");
}

bool Intake::takes(const Tensor& op, Words own_type) {
  if (!op_packs(host_, op)) return false;
  const std::scoped_lock lock(mutex_);
  const std::string objection = objection_to(op, own_type);
  if (objection.empty()) return true;
  account_.left[objection].insert(in_lower_case(host_.type_name(op.sources[0]->type)));
  has_news_ = true;
  return false;
}

std::string Intake::objection_to(const Tensor& op, Words own_type) {
  const Tensor& w = *op.sources[0];
  const WeightFormat* const format = host_.format_of(w.type);
  if (format == nullptr) return "tftune has no kernel";
  const OpRow* const row = row_for(host_, op, true);
  if (!describe_weights(host_, w) || row == nullptr || !row->packs || w.extents[1] < fewest_weight_rows)
    return "small or batched tensors";
  if (!is_wanted(*row)) return "not in TFTUNE_GGML_OPS";
  // The host keeps the table of tokens for itself too, which is free only in a mapped file.
  if (std::string_view(w.name) == "token_embd.weight" && is_told_not_to_map())
    return "the table of tokens would be in memory twice";
  const std::string objection = objection_to_format(*format, own_type);
  return objection.empty() ? objection_to_size(w) : objection;
}

std::string Intake::objection_to_format(const WeightFormat& format, Words own_type) {
  if (named_formats_) {
    const bool named = named_formats_->contains("all") || named_formats_->contains(std::string(format.name));
    return named ? "" : "not in TFTUNE_GGML_FORMATS";
  }
  const auto [place, is_new] = race_objections_.try_emplace(format.gguf_type);
  if (!is_new) return place->second;
  racing_ = true;
  try {
    const RaceResult result = race(host_, own_type, format.gguf_type);
    place->second = !result.agrees        ? "tftune's results differ from this ggml's"
                    : result.speedup <= 1 ? "ggml is as fast on this machine"
                                          : "";
  } catch (const std::exception& error) {
    place->second = error.what();
  }
  racing_ = false;
  return place->second;
}

std::string Intake::objection_to_size(const Tensor& w) {
  if (promised_.empty()) {
    spare_bytes_ = spare_memory_bytes();
    locked_bytes_ = locked_bytes();
  }
  const auto bytes = static_cast<int64_t>(host_.bytes(&w));
  const int64_t others = promised_bytes_ - promised_[w.name];
  if (others + bytes > most_memory_share * spare_bytes_) return "the rest would leave too little memory free";
  promised_[w.name] = bytes;
  promised_bytes_ = others + bytes;
  return "";
}

bool Intake::host_locks() {
  const std::scoped_lock lock(mutex_);
  return !racing_ && locked_bytes() > locked_bytes_;
}

void Intake::note_packed(const Weights& weights) {
  const std::scoped_lock lock(mutex_);
  if (racing_) return;
  promised_.clear();
  promised_bytes_ = 0;
  const WeightsDescription& description = weights.description();
  account_.tensors += 1;
  account_.bytes += weights.bytes();
  account_.formats.insert(description.format);
  account_.kinds[{description.format, description.n, description.k, description.experts}] += 1;
  has_news_ = true;
}

/// At the rows of generation, or of a prompt's usual batches.
bool Intake::has_entries(const WeightsDescription& weights, int threads) const {
  for (int64_t m = 1; m <= 512; m += m < 16 ? 1 : m) {
    const MatmulDescription product{.weights = weights, .m = m, .experts_used = weights.experts > 1 ? 1 : 0};
    if (MatmulPlan(context_, product, {.threads = threads}).choice().source != Source::built_in) return true;
  }
  return false;
}

void Intake::report(int threads) {
  if (!has_news_) return;
  const std::scoped_lock lock(mutex_);
  if (racing_ || !has_news_.exchange(false)) return;
  const Account account = std::exchange(account_, {});
  std::string line = fmt::format("took no weights from ggml {}", host_.version());
  if (account.tensors > 0) {
    int64_t tuned_tensors = 0;
    for (const auto& [kind, tensors] : account.kinds) {
      const auto& [format, n, k, experts] = kind;
      if (has_entries({format, n, k, experts}, threads)) tuned_tensors += tensors;
    }
    line = fmt::format(
        "took {} tensor{} ({:.0f} MiB of {}) from ggml {}, {}", account.tensors, account.tensors == 1 ? "" : "s",
        account.bytes / 0x1p20, fmt::join(account.formats, ", "), host_.version(),
        tuned_tensors == 0 ? "with default configs" : fmt::format("with the profile's configs for {}", tuned_tensors));
  }
  for (const auto& [reason, types] : account.left) line += fmt::format("; left {}: {}", fmt::join(types, ", "), reason);
  if (account.tensors == 0 && account.left.empty()) line += ", which offered none, as with --no-repack";
  say(line);
}

}  // namespace tftune::ggml
