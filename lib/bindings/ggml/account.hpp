// Counts the weights that a program multiplies by, for the line that says which of them the plug-in serves.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <variant>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

/// Safe to use from many threads.
class Account {
 public:
  Account(const Host& host, const Context& context, Refuse refuse) : host_(host), context_(context), refuse_(refuse) {}

  /// Counts a product's weights, or the tensor that they are a view of, unless it has done so before. `verdict` is
  /// asked only then: it gives how they are served, or why they are not.
  using Verdict = std::variant<WeightsDescription, std::string>;
  void note(const Tensor& op, const std::function<Verdict()>& verdict);

  /// Says what was taken and left since the last time, if anything. ggml gives no sign when a model has loaded, so
  /// this is called as each op starts, with its threads. It refuses if the CPU has matrices and none was taken, or if
  /// the user's profile is missing or serves under half.
  void report(int threads);

 private:
  /// The format, n, k, experts, experts used, and whether in place.
  using Kind = std::tuple<std::string, int64_t, int64_t, int64_t, int64_t, bool>;

  Source best_source(const Kind& kind, int threads) const;

  const Host& host_;
  const Context& context_;
  const Refuse refuse_;
  int64_t taken_ = 0, untuned_ = 0;  ///< Tensors, of all the models so far.
  std::mutex mutex_;
  std::set<std::tuple<const Tensor*, const std::byte*, int>> counted_;
  std::atomic<bool> has_news_ = true;
  struct News {
    int64_t served_bytes = 0, all_bytes = 0;
    std::map<Kind, int64_t> tensors;
    std::map<std::string, std::set<std::string>> left;  ///< Types by the reason.
  } news_;
};

}  // namespace tftune::ggml
