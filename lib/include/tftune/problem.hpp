// A Problem says what is computed, a Config says how, and a Choice says which config a problem got and why.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)
namespace tftune {

/// Named dimensions. Most hold one extent (m=8); a tensor's hold several (dims=32x64x56x56).
using Shape = std::map<std::string, std::vector<int64_t>>;

/// Whether the data that outlives a call (weights, optimizer state) is still cached when the next call starts.
enum class CacheState { hot, cold };

struct Problem {
  std::string op{};
  std::string device = "cpu";  ///< "cpu" or "gpu:N"; for a user's own kernel also "cuda:N".
  std::string dtype = "f32";
  Shape shape{};
  std::map<std::string, std::string> attributes{};
  int threads = 0;  ///< The most threads that a config may use. In a query, 0 is the context's budget.
  CacheState cache = CacheState::hot;

  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

/// Knob values by name; `tftune ops OP` lists the knobs.
using Config = std::map<std::string, std::variant<int64_t, std::string>>;

/// Where a config came from. JSON and text spell these "exact", "nearest", "default" and "override".
enum class Source { exact, nearest, built_in, overridden };

/// What has changed since an entry was tuned: the op's or the kernel's revision, or else the GPU's driver.
enum class Staleness { none, revision, driver };

struct Choice {
  Problem problem{};
  Config config{};
  Source source = Source::built_in;
  std::string reason{};               ///< For people; the wording may change.
  Staleness stale = Staleness::none;  ///< Of the entry that serves, if one does.
  bool unchecked = false;             ///< Nothing verified that entry's output when it was tuned.
};

std::string to_string(const Problem& problem);
std::string to_string(const Config& config);
std::string to_string(Source source);
std::string to_string(const Choice& choice);

}  // namespace tftune
#pragma GCC visibility pop
