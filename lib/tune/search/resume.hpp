// Lets a search go on from the evaluations of earlier runs, as far as they still hold.
#pragma once

#include "tune/cache/history_file.hpp"
#include "tune/search/search.hpp"

namespace tftune {

/// Gives the space the histories of the same kernel at other shapes and on other devices.
void start_from_neighbours(SearchSpace& space, const HistoryFile& file);

/// Adds the problem's own history to the search's state. Its first and its best config are measured again first. If
/// their costs have changed, so has the kernel or the machine, and the history counts only as a neighbour's.
void resume(const Search& search, const History& history);

}  // namespace tftune
