// Decides which weights the plug-in takes as a model loads, and keeps the account for the line that says so.
#pragma once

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

  /// Whether to take the first source of an op with which the host tries out the plug-in's buffer type.
  bool takes(const Tensor& op, Words own_type);

  /// Whether the host has locked memory since it offered the weights that it is now loading. llama.cpp locks the
  /// tensors that it keeps before it hands over the others, so this covers every way of asking it to.
  bool host_locks();

  void note_packed(const Weights& weights);

  /// Says what was taken and left since the last time, if anything. ggml gives no sign when a model has loaded, so
  /// this is called before each graph, with its threads.
  void report(int threads);

 private:
  /// Each of these is empty if there is no objection.
  std::string objection_to(const Tensor& op, Words own_type);
  std::string objection_to_format(const WeightFormat& format, Words own_type);
  std::string objection_to_size(const Tensor& w);

  bool has_entries(const WeightsDescription& weights, int threads) const;

  const Host& host_;
  const Context& context_;
  std::optional<std::set<std::string>> named_formats_;  ///< By TFTUNE_GGML_FORMATS.

  std::recursive_mutex mutex_;  ///< A race comes back here as it packs and runs.
  bool racing_ = false;
  std::map<int, std::string> race_objections_;
  /// The bytes of the tensors that were accepted and are not yet allocated. llama.cpp may ask twice for each name.
  std::map<std::string, int64_t> promised_;
  int64_t promised_bytes_ = 0;
  /// The process's memory when the first of those tensors was offered.
  int64_t spare_bytes_ = 0, locked_bytes_ = INT64_MAX;

  std::atomic<bool> has_news_ = true;
  struct Account {
    int64_t tensors = 0, bytes = 0;
    std::map<std::tuple<std::string, int64_t, int64_t, int64_t>, int64_t>
        kinds;  ///< Tensors by format, n, k and experts.
    std::set<std::string> formats;
    std::map<std::string, std::set<std::string>> left;  ///< Types by the reason.
  } account_;
};

}  // namespace tftune::ggml
