// To change the format: raise stored_format, add a step here with a test, and update profiles/profile.schema.json.
#include "profile/migration.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tftune {
namespace {

/// Gives a knob to a record's configs, and to those of its sweep and its failures.
void add_knob(Json& record, const char* knob, const Json& value) {
  if (!record.is_object()) return;
  for (auto& [key, member] : record.get_ref<Json::object_t&>()) {
    if (member.is_object() && (key == "config" || key == "default_config")) member.emplace(knob, value);
    if (!member.is_array()) continue;
    for (Json& item : member) add_knob(item, knob, value);
  }
}

/// gemm_q1 was matmul with Q1_0 weights, on the same kernels and at the same revision, but it neither split k nor used
/// AMX.
void from_format_1(Json& record) {
  Json& problem = record.contains("problem") ? record["problem"] : record;
  const auto op = problem.find("op");
  if (op == problem.end() || !op->is_string() || lower_case(trim(op->get_ref<const std::string&>())) != "gemm_q1")
    return;
  *op = "matmul";
  const auto set_in = [](Json& parent, const char* object, const char* key, const char* value) {
    if (parent.contains(object) && parent[object].is_object()) parent[object][key] = value;
  };
  set_in(problem, "attributes", "weights", "q1_0");
  set_in(record, "evidence", "without", "amx_tile");
  add_knob(record, "k_parts", 1);
}

/// A step knows its records by their content, and leaves those of later formats as they are. It cannot go by the
/// format's number: a profile is read an entry at a time, and the number comes last.
constexpr std::array migration_steps{from_format_1};
static_assert(migration_steps.size() + 1 == stored_format);

}  // namespace

void require_known_format(const Json& object, std::string_view what) {
  if (!object.contains("format")) return;
  if (const int64_t format = integer_at(object, "format", 1); format > stored_format)
    reject("{} has format {}, and this release reads up to {}: upgrade tftune", what, format, stored_format);
}

void migrate_record(Json& record) {
  for (const auto step : migration_steps) step(record);
}

void migrate_results(Json& file) {
  require_known_format(file);
  if (!file.contains("results")) return;
  for (Json& result : file["results"]) migrate_record(result);
}

}  // namespace tftune
