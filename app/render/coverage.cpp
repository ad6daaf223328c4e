#include "render/coverage.hpp"

#include "problem/json.hpp"
#include "profile/format.hpp"
#include "render/terminal.hpp"

namespace tftune::app {

Json lookups_json(const std::vector<Lookup>& lookups) {
  Json results = Json::array();
  for (const Lookup& lookup : lookups) {
    const Choice& choice = lookup.choice;
    Json& result = results.emplace_back(problem_json(choice.problem));
    result.update({{"config", config_json(choice.config)},
                   {"source", to_string(choice.source)},
                   {"reason", choice.reason},
                   {"stale", lookup.stale}});
    if (lookup.entry != nullptr) result["evidence"] = entry_json(*lookup.entry)["evidence"];
  }
  return results;
}

std::string coverage_text(const std::vector<Lookup>& lookups, bool all) {
  constexpr size_t most_rows = 40;
  if (lookups.empty()) return "";
  Table table({"problem", "on", "source", ""});
  std::map<Source, size_t> counts;
  for (const Lookup& lookup : lookups) {
    const Choice& choice = lookup.choice;
    table.add({short_name(choice.problem), place_of(choice.problem), to_string(choice.source), choice.reason});
    ++counts[choice.source];
  }
  return fmt::format("\n{}Problems with their own entry: {}; with a neighbour's: {}; with the default: {}.\n",
                     all || lookups.size() <= most_rows ? table.text() : "", counts[Source::exact],
                     counts[Source::nearest], counts[Source::built_in]);
}

}  // namespace tftune::app
