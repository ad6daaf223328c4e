// Lets a search go on from the evaluations of earlier runs. They order the search and decide nothing: a config wins
// only on this run's samples and check, and none is left out for good. A kernel has a folder in the cache, with a log
// for each problem and device.
#pragma once

#include "tune/search/log.hpp"
#include "tune/search/search.hpp"

namespace tftune {

/// The reasons of a config that was running when the process died or the GPU was lost.
constexpr std::string_view fatal_once = "the process or the GPU died while it ran, in an earlier run";
constexpr std::string_view fatal_twice = "the process or the GPU died while it ran, in two earlier runs";

/// Joins a search to its log in the cache, through the search's control. It must outlive the search, and the tunable
/// must have a history key.
class SearchMemory {
 public:
  /// Gives the space the histories of the kernel at other shapes and on other devices, and adds the problem's own to
  /// the search's state. Its default and its best config are measured and checked again first. If their costs have
  /// changed, so has the kernel or the machine, and the history counts only as a neighbour's.
  SearchMemory(const Tunable& tunable, const Machine& machine, const Problem& problem, const Search& search,
               bool fresh);
  SearchMemory(const SearchMemory&) = delete;
  SearchMemory& operator=(const SearchMemory&) = delete;

  /// For a search that has ended. What was measured on a disturbed machine is not kept.
  void close(bool disturbed);

 private:
  SearchLog open_log(const Machine& machine, const Problem& problem, bool fresh);
  void resume(const Recollection& earlier);
  Standing standing_of(const Evaluation& evaluation) const;
  std::vector<Config> doubted(bool overdue) const;

  const Tunable& tunable_;
  Search search_;
  Descriptor folder_lock_;
  SearchLog log_;
  Recollection resumed_;                 ///< It includes configs that the space now lacks.
  std::map<Config, Standing> reported_;  ///< Of this run's evaluations.
};

}  // namespace tftune
