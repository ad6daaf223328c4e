// The steps that tune one problem, for every kind of kernel: start from the profile, try the default, search, confirm
// and store. Callers differ only in their Tunable, their Sampler and their Budget.
#pragma once

#include "profile/lookup.hpp"
#include "tune/search/confirm.hpp"
#include "tune/search/search.hpp"

namespace tftune {

/// Divides what one problem may spend between searching and confirming.
class Budget {
 public:
  virtual ~Budget() = default;

  /// When all of it is spent, on the sampler's clock.
  virtual double end() = 0;

  /// Races or screens, and leaves enough for the confirmation. False if the problem should get no entry, because the
  /// budget reached no config but the default.
  virtual bool explore(const Search& search, double sample_seconds) = 0;

  /// Nothing if the search's result stands without fresh samples.
  virtual std::optional<ConfirmTimes> confirmation(const Search& search) = 0;
};

/// The profile file that tuning starts from and adds to.
class TunedProfile {
 public:
  /// Throws if the file could not be read or written. With an empty path nothing is stored. The machine must outlive
  /// this object. With `fresh`, the evaluations of earlier runs are discarded.
  TunedProfile(std::filesystem::path file, const Machine& machine, bool fresh = false);

  /// Tunes a canonical problem, going on from the search's state. Throws if the default fails. The result may be one
  /// that the sampler doubts.
  std::optional<Entry> tune(const Tunable& tunable, const Problem& problem, Sampler& sampler, Budget& budget,
                            SearchControl control, std::mt19937_64& random, SearchState& state) const;

  /// Takes an entry for store(), in place of any that its problem had. Later searches start from it too.
  void add(const Entry& entry);

  /// The problem's own entry in the file, as it was at the start; null if it had none.
  const Entry* earlier_entry(const Tunable& tunable, const Problem& problem) const;

  const Profile& added() const { return added_; }

  void store() const;

 private:
  std::optional<Entry> search_and_confirm(const Tunable& tunable, const Problem& problem, const Search& search,
                                          Budget& budget, const Choice& stored) const;

  std::filesystem::path file_;
  const Machine& machine_;
  bool fresh_;
  Profile earlier_, added_;
};

}  // namespace tftune
