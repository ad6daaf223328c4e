// Decides which weights the plug-in serves, and which of those it packs as a model loads.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

/// Safe to use from many threads.
class Intake {
 public:
  Intake(const Host& host, const Context& context);

  /// For a product with which a loader tries out buffer types: how the plug-in will serve its weights. Packed ones
  /// belong in its own buffer.
  enum class Claim { none, in_place, packed };
  Claim claim(const Tensor& trial, Words own_type);

  /// Why the weights of a product are not served where they lie; null if they are. The answer never changes.
  const char* objection_in_place(const Tensor& op);

  /// Whether the host has locked memory since it offered the weights that it is now loading. llama.cpp locks the
  /// tensors that it keeps before it hands over the others, so this covers every way of asking it to.
  bool host_locks();

  void note_packed();

  /// Whether this thread is running a race's graphs, which are not the host's.
  static bool is_racing();

 private:
  /// With `own_type`, the weights may still go to any buffer. Without, they lie in a plain one.
  const char* objection_to(const Tensor& op, Words own_type);
  const char* objection_to_format(const WeightFormat& format, Words own_type);
  const char* objection_by_name(const WeightFormat& format) const;  ///< These two are empty if there is none.
  const char* objection_by_race(const WeightFormat& format, Words own_type) const;
  bool ggml_repacks(const Tensor& trial, Words own_type) const;
  bool has_room_for(const Tensor& w);

  const Host& host_;
  const Context& context_;
  std::optional<std::set<std::string>> named_formats_;  ///< By TFTUNE_GGML_FORMATS.

  std::recursive_mutex mutex_;  ///< A race comes back here as it packs.
  /// By ggml's type, against its plain kernels and against its best: null before the race, and empty for a win.
  std::array<std::array<std::atomic<const char*>, 2>, Host::most_types> race_objections_{};
  /// The bytes of the tensors that were accepted and are not yet allocated. llama.cpp may ask twice for each name.
  std::map<std::string, int64_t> promised_;
  int64_t promised_bytes_ = 0;
  /// The process's memory when the first of those tensors was offered.
  int64_t spare_bytes_ = 0, locked_bytes_ = INT64_MAX;
};

}  // namespace tftune::ggml
