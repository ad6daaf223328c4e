#include "tune/cache/history_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <set>

#include "problem/json.hpp"
#include "profile/position.hpp"
#include "tftune/error.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

// What it counts that a neighbour differs in these, in doublings of one dimension.
constexpr double other_version_octaves = 0.5;
constexpr double other_attributes_octaves = 2;
constexpr double other_device_octaves = 3;
constexpr double other_dimensions_octaves = 8;

/// Nothing for a line that was torn, or that another release wrote.
template <class Read>
auto read_line(const std::string& line, const Read& read) -> std::optional<decltype(read(Json()))> {
  try {
    return read(parse_json(line));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

Json event_json(const Evaluation& evaluation, const Standing& standing) {
  Json event = evaluation_json(evaluation);
  event["standing"] = {{"voucher", standing.voucher}, {"age", standing.age}, {"failures", standing.failures}};
  return event;
}

Standing standing_from(const Json& event) {
  const Json& json = object_at(event, "standing");
  return {text_at(json, "voucher"), integer_at(json, "age", 0, INT32_MAX), integer_at(json, "failures", 0, INT32_MAX)};
}

/// With `writer_ended`, a config that was left running counts as fatal.
Recollection read_history(const std::filesystem::path& file, bool writer_ended) {
  Recollection known;
  std::optional<Config> running;
  std::ifstream input(file);
  for (std::string line; std::getline(input, line);) {
    running = read_line(line, [](const Json& event) { return config_from(object_at(event, "start")); });
    if (const auto evaluation = read_line(line, evaluation_from))
      known.note(*evaluation, read_line(line, standing_from).value_or(Standing()));
  }
  if (running && writer_ended) {
    const bool again = known.history.contains(*running) && is_fatal(known.history.at(*running));
    known.note({.config = *running, .fault = Fault::run, .reason = std::string(again ? fatal_twice : fatal_once)},
               {.failures = again ? known.standings.at(*running).failures + 1 : 1});
  }
  return known;
}

double octaves_between(const Json& one, const Json& other) {
  Problem first = problem_from(object_at(one, "problem"));
  Problem second = problem_from(object_at(other, "problem"));
  double octaves = std::abs(std::log2(static_cast<double>(first.threads) / second.threads));
  if (text_at(one, "version") != text_at(other, "version")) octaves += other_version_octaves;
  if (text_at(one, "hardware") != text_at(other, "hardware")) octaves += other_device_octaves;
  if (first.attributes != second.attributes || first.cache != second.cache) octaves += other_attributes_octaves;
  first.attributes = second.attributes;
  const Position from = position_of(first);
  const Position to = position_of(second);
  if (from.kind != to.kind) return octaves + other_dimensions_octaves;
  for (size_t axis = 0; axis < from.octaves.size(); ++axis) octaves += std::abs(from.octaves[axis] - to.octaves[axis]);
  return octaves;
}

}  // namespace

Json evaluation_json(const Evaluation& evaluation) {
  return {{"tried", config_json(evaluation.config)},
          {"cost", evaluation.cost},
          {"fault", static_cast<int>(evaluation.fault)},
          {"reason", evaluation.reason}};
}

Evaluation evaluation_from(const Json& json) {
  const auto fault = static_cast<Fault>(integer_at(json, "fault", 0, static_cast<int>(Fault::wrong_result)));
  return {config_from(object_at(json, "tried")), number_at(json, "cost"), fault, text_at(json, "reason")};
}

HistoryFile::HistoryFile(const HistoryKey& key, const Problem& problem, const Hardware& hardware)
    : header_{{"problem", problem_json(problem)}, {"hardware", to_string(identity_of(hardware))}} {
  header_["problem"].erase("device");  // Cards of one model share their history.
  // So do entries that differ only in the list of configs that they chose from.
  header_["problem"]["attributes"].erase("configs");
  const std::string name = hashed_name(dump(header_));
  header_["version"] = key.version;
  const std::filesystem::path histories = cache_folder("history");
  if (histories.empty()) return;
  const int64_t limit_bytes = cache_limit_bytes();
  const std::filesystem::path folder = histories / hashed_name(problem.op + '\n' + key.owner);
  const bool is_new = !std::filesystem::exists(folder);
  try {
    folder_lock_ = lock_entry(folder);
  } catch (const Error&) {
    return;
  }
  if (is_new) trim_cache(histories, limit_bytes);
  file_ = folder / name;
  output_ = Descriptor(open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (flock(output_.get(), LOCK_EX | LOCK_NB) != 0) output_ = Descriptor();
}

Recollection HistoryFile::recall() const {
  return first_line(file_) == dump(header_) ? read_history(file_, output_.valid()) : Recollection();
}

std::vector<History> HistoryFile::neighbours(size_t most) const {
  std::set<std::pair<double, std::filesystem::path>> by_distance;
  std::error_code no_folder;
  for (const auto& file : std::filesystem::directory_iterator(file_.parent_path(), no_folder)) {
    const auto octaves =
        read_line(first_line(file), [&](const Json& other) { return octaves_between(header_, other); });
    if (octaves > 0) by_distance.emplace(*octaves, file);
  }
  std::vector<History> histories;
  for (const auto& [octaves, file] : by_distance) {
    if (histories.size() < most) histories.push_back(read_history(file, false).history);
  }
  return histories;
}

void HistoryFile::rewrite(const Recollection& known) {
  std::string text = dump(header_) + "\n";
  for (const Evaluation& evaluation : known.history.all())
    text += dump(event_json(evaluation, known.standings.at(evaluation.config))) + "\n";
  if (output_.valid() && ftruncate(output_.get(), 0) == 0) write_all(output_, text);
}

void HistoryFile::append(const Json& line) {
  if (output_.valid()) write_all(output_, dump(line) + "\n");
}

void HistoryFile::add(const Evaluation& evaluation, const Standing& standing) {
  append(event_json(evaluation, standing));
}

void HistoryFile::running(const Config* config) {
  append(config != nullptr ? Json{{"start", config_json(*config)}} : Json::object());
}

}  // namespace tftune
