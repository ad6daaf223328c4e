#include "tune/search/log.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "problem/json.hpp"
#include "profile/format.hpp"
#include "tftune/error.hpp"

namespace tftune {
namespace {

std::string event_line(size_t search, Json event) {
  if (search > 0) event["search"] = search;
  return dump(event) + "\n";
}

Json tried_event(const Evaluation& evaluation, const Standing& standing) {
  return {{"tried", config_json(evaluation.config)},
          {"cost", evaluation.cost},
          {"fault", static_cast<int>(evaluation.fault)},
          {"reason", evaluation.reason},
          {"standing", {{"voucher", standing.voucher}, {"age", standing.age}, {"failures", standing.failures}}}};
}

Standing standing_from(const Json& json) {
  return {text_at(json, "voucher"), integer_at(json, "age", 0, INT32_MAX), integer_at(json, "failures", 0, INT32_MAX)};
}

void replay_event(const Json& event, Recollection& known) {
  if (event.contains("tried")) {
    const auto fault = static_cast<Fault>(integer_at(event, "fault", 0, static_cast<int>(Fault::wrong_result)));
    known.note({config_from(object_at(event, "tried")), number_at(event, "cost"), fault, text_at(event, "reason")},
               event.contains("standing") ? standing_from(object_at(event, "standing")) : Standing());
  }
  if (event.contains("best")) known.best = config_from(object_at(event, "best"));
  if (event.contains("start")) known.running = config_from(object_at(event, "start"));
  if (event.contains("result")) {
    known.replaces = text_at(event, "replaces");
    known.result = entry_from(object_at(event, "result"));
  }
}

}  // namespace

std::string SearchLog::header_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::map<size_t, Recollection> SearchLog::read(const std::filesystem::path& file) {
  std::map<size_t, Recollection> searches;
  size_t search = 0;
  std::ifstream input(file);
  for (std::string line; std::getline(input, line);) {
    searches[search].running.reset();  // Its run lived to write this line, or a part of it.
    try {
      const Json event = parse_json(line);
      search = event.contains("search") ? integer_at(event, "search") : 0;
      replay_event(event, searches[search]);
    } catch (const Error&) {
      continue;  // A torn line loses only its own event.
    }
  }
  return searches;
}

SearchLog::SearchLog(std::filesystem::path file, const Json& header)
    : file_(std::move(file)),
      header_(dump(header)),
      output_(open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (flock(output_.get(), LOCK_EX | LOCK_NB) != 0) output_ = Descriptor();
  if (header_of(file_) != header_) {
    rewrite({});
    return;
  }
  earlier_ = read(file_);
  write_all(output_, "\n");  // Ends a line that a crash may have torn.
  if (output_.valid()) return;
  for (auto& [search, known] : earlier_) known.running.reset();  // The process that runs it may well be alive.
}

void SearchLog::running(size_t search, const Config* config) {
  write_all(output_, event_line(search, config != nullptr ? Json{{"start", config_json(*config)}} : Json::object()));
}

void SearchLog::tried(size_t search, const Evaluation& evaluation, const Standing& standing, const Config& best) {
  Json event = tried_event(evaluation, standing);
  event["best"] = config_json(best);
  write_all(output_, event_line(search, std::move(event)));
}

void SearchLog::finished(size_t search, const Entry& entry, const std::string& replaces) {
  write_all(output_, event_line(search, {{"result", entry_json(entry)}, {"replaces", replaces}}));
  if (output_.valid()) fdatasync(output_.get());
}

void SearchLog::rewrite(const Recollection& known) {
  std::string lines = header_ + "\n";
  for (const Evaluation& one : known.history.all())
    lines += event_line(0, tried_event(one, known.standings.at(one.config)));
  // Events under another header would be misread.
  if (ftruncate(output_.get(), 0) != 0) output_ = Descriptor();
  write_all(output_, lines);
}

void SearchLog::remove() {
  if (output_.valid()) unlink(file_.c_str());
  output_ = Descriptor();
}

}  // namespace tftune
