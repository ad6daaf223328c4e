#include "bindings/ggml/intake.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "bindings/ggml/devices.hpp"
#include "bindings/ggml/pages.hpp"
#include "bindings/ggml/race.hpp"
#include "bindings/ggml/table.hpp"
#include "bindings/ggml/variables.hpp"
#include "bindings/ggml/weight.hpp"
#include "tftune/memory.hpp"

namespace tftune::ggml {
namespace {

/// Fewer rows than a panel has would be packed again in each call.
constexpr int64_t fewest_packed_rows = 64;

/// Below these, most of a tile or of a chunk would be padding. The matrices of a LoRA are so small.
constexpr int64_t fewest_weight_rows = 32, shortest_weight_row = 128;

/// A race runs on one thread, in cache. In a model, generation gains a tenth more than that from the way in which the
/// plug-in's threads read memory.
constexpr double least_race_speedup = 0.9;

thread_local bool racing = false;

/// ggml can run a mapped file that is larger than memory, but packed weights cannot be paged back in from it. The rest
/// of the free memory is for the host's caches, whose size is not known yet.
constexpr double most_memory_share = 0.5;

/// Whether llama.cpp's flags or variables tell it to lock the model in memory. ggml is not told.
bool is_told_to_lock() {
  std::string text;
  for (const char* file : {"/proc/self/cmdline", "/proc/self/environ"}) {
    std::ifstream words(file);
    for (std::string word; std::getline(words, word, '\0');) text += in_lower_case(word) + " ";
  }
  std::ranges::replace(text, '_', '-');
  std::ranges::replace(text, '=', ' ');
  return text.find("-mlock ") != std::string::npos || text.find("+mlock ") != std::string::npos ||
         text.find(" mlock ") != std::string::npos;
}

/// For a format that is slow in place. A locked model is meant to fit as it is, and a GPU can take large batches only
/// of weights in place. The output layer may also be the table of tokens, and in a file of few bits it is the largest
/// tensor.
bool may_copy_unasked(const Host& host, const Tensor& w) {
  static const bool locks = is_told_to_lock();
  const std::string_view name = w.name;
  return !locks && !host.has_gpu && name != "token_embd.weight" && name != "output.weight";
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

bool Intake::is_racing() { return racing; }

Intake::Claim Intake::claim(const Tensor& trial, Words own_type) {
  if (!op_has_weights(host_, trial)) return Claim::none;
  const bool repacked = ggml_repacks(trial, own_type);
  if (objection_to(trial, repacked ? own_type : nullptr) != nullptr) return Claim::none;
  const Tensor& w = *trial.sources[0];
  const WeightFormat& format = *host_.format_of(w.type);
  // A copy costs no memory where ggml would make one of its own.
  const bool pays = repacked || (slow_in_place(context_, format.name) && may_copy_unasked(host_, w));
  return format.packs && pays && w.extents[1] >= fewest_packed_rows && has_room_for(w) ? Claim::packed
                                                                                       : Claim::in_place;
}

const char* Intake::objection_in_place(const Tensor& op) {
  Words buffer = buffer_of(*op.sources[0]);
  return host_.is_in_host_memory(buffer) ? objection_to(op, nullptr) : "ggml has repacked them";
}

const char* Intake::objection_to(const Tensor& op, Words own_type) {
  const Tensor& w = *op.sources[0];
  const WeightFormat* const format = host_.format_of(w.type);
  if (format == nullptr) return "tftune has no kernel";
  const OpRow* const row = row_for(host_, op, true);
  if (!is_matrix_or_stack(host_, w) || row == nullptr || w.extents[1] < fewest_weight_rows ||
      w.extents[0] < shortest_weight_row)
    return "small or batched tensors";
  return is_wanted(*row) ? objection_to_format(*format, own_type) : "not in TFTUNE_GGML_OPS";
}

const char* Intake::objection_to_format(const WeightFormat& format, Words own_type) {
  if (racing) return nullptr;
  auto& [against_plain, against_best] = race_objections_[format.gguf_type];
  std::atomic<const char*>& objection = own_type != nullptr ? against_best : against_plain;
  if (objection == nullptr) {
    const std::scoped_lock lock(mutex_);
    if (objection == nullptr)
      objection = named_formats_ ? objection_by_name(format) : objection_by_race(format, own_type);
    // Weights that were kept from ggml's better kernels must not end with its plain ones.
    if (*objection == 0 && against_plain == nullptr) against_plain = "";
  }
  return *objection == 0 ? nullptr : objection.load();
}

const char* Intake::objection_by_name(const WeightFormat& format) const {
  return named_formats_->contains("all") || named_formats_->contains(std::string(format.name))
             ? ""
             : "not in TFTUNE_GGML_FORMATS";
}

const char* Intake::objection_by_race(const WeightFormat& format, Words own_type) const {
  RaceResult result{};
  racing = true;
  try {
    result = race(host_, own_type, format);
  } catch (const std::exception& error) {
    say(fmt::format("cannot time {}: {}", format.name, error.what()));
  }
  racing = false;
  if (!result.agrees) return "tftune's results are not known to be this ggml's";
  return result.speedup < least_race_speedup ? "ggml is faster on this machine" : "";
}

bool Intake::ggml_repacks(const Tensor& trial, Words own_type) const {
  return std::ranges::any_of(host_.extra_buffer_types(), [&](Words type) {
    return type != own_type && type != nullptr && ggml_supports(host_, trial, type);
  });
}

bool Intake::has_room_for(const Tensor& w) {
  const std::scoped_lock lock(mutex_);
  if (promised_.empty()) {
    spare_bytes_ = spare_memory_bytes();
    locked_bytes_ = locked_bytes();
  }
  const auto bytes = static_cast<int64_t>(host_.bytes(&w));
  const int64_t others = promised_bytes_ - promised_[w.name];
  if (others + bytes > most_memory_share * spare_bytes_) return false;
  promised_[w.name] = bytes;
  promised_bytes_ = others + bytes;
  return true;
}

bool Intake::host_locks() {
  const std::scoped_lock lock(mutex_);
  return !racing && locked_bytes() > locked_bytes_;
}

void Intake::note_packed() {
  const std::scoped_lock lock(mutex_);
  if (racing) return;
  promised_.clear();
  promised_bytes_ = 0;
}

}  // namespace tftune::ggml
