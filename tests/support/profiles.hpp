// Small profiles for this machine, built from entries.
#pragma once

#include "base/file.hpp"
#include "profile/format.hpp"
#include "profile/migration.hpp"
#include "tftune/context.hpp"

namespace tftune::test {

inline Problem gemm_problem(int64_t m, int threads = 1) {
  return {.op = "gemm",
          .shape = {{"m", {m}}, {"n", {256}}, {"k", {256}}},
          .attributes = {{"a", "plain"}, {"b", "plain"}},
          .threads = threads};
}

/// An entry that can be told from any default by its kc. The other knobs are left to the default.
inline Entry marked_entry(const Problem& problem, int64_t kc) {
  return {.problem = problem, .config = {{"kc", kc}}, .revision = 1, .evidence = {800.5, 1000.25, {0.8, 0.75, 0.85}}};
}

/// The entry of a product, as if the tuner had found that it helps at these rows.
inline Entry reaching(Entry entry, int64_t least, int64_t most) {
  entry.evidence.reach = {{{"m", {least}}}, {{"m", {most}}}};
  return entry;
}

inline Json profile_json(const std::vector<Entry>& entries, const Hardware& hardware = hardware_of(detect_cpu())) {
  Json section{{"hardware", hardware_json(hardware)}, {"entries", Json::array()}};
  for (const Entry& entry : entries) section["entries"].push_back(entry_json(entry));
  return {{"format", stored_format}, {"devices", Json::array({section})}};
}

inline std::string file_text(const std::filesystem::path& file) { return read_file(file, gibi); }

}  // namespace tftune::test
