#include "tune/run/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "problem/json.hpp"
#include "profile/format.hpp"

namespace tftune {

Journal::Journal(const std::filesystem::path& profile, std::string_view identity, const std::string& kernels)
    : file_(hidden_beside(profile, fmt::format("{:016x}.journal", std::hash<std::string_view>()(identity)))),
      output_(open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (!output_.valid()) fail_on_file("write", file_);
  if (flock(output_.get(), LOCK_EX | LOCK_NB) != 0) {
    output_ = Descriptor();
    return;
  }
  // Ends a line that a crash may have torn, and marks whatever was running then as having been cut off.
  const std::string opening = "\n" + dump({{"run", kernels}}) + "\n";
  if (const std::string text = read_file(file_, gibi); text.starts_with(opening)) {
    replay(text);
  } else if (ftruncate(output_.get(), 0) != 0) {
    fail_on_file("write", file_);
  }
  write_all(output_, opening);
}

void Journal::replay(std::string_view text) {
  Record* running = nullptr;
  Config started;
  const auto end_run = [&] {
    if (running == nullptr) return;
    running->search.history.note(
        {.config = started, .fault = Fault::run, .reason = "an earlier run died while timing it"});
    running = nullptr;
  };
  for (const std::string& line : split(text, '\n')) {
    try {
      const Json event = parse_json(line);
      if (event.contains("run")) {
        end_run();
        continue;
      }
      const size_t job = integer_at(event, "job");
      Record& record = records_[job];
      running = nullptr;
      if (event.contains("start")) {
        started = config_from(object_at(event, "start"));
        running = &record;
      }
      if (event.contains("result")) record.result = entry_from(object_at(event, "result"));
      if (event.contains("replaces")) record.replaces = text_at(event, "replaces");
      if (event.contains("tried")) {
        record.search.history.note(evaluation_from(event));
        record.search.best = config_from(object_at(event, "best"));
      }
    } catch (const Error&) {
      continue;  // A torn line loses only its own event.
    }
  }
  end_run();
}

Journal::Record Journal::recall(size_t job) const { return records_.contains(job) ? records_.at(job) : Record{}; }

/// Write errors are ignored: without a journal the run only loses the ability to resume.
void Journal::append(size_t job, Json event) {
  event["job"] = job;
  if (output_.valid()) write_all(output_, dump(event) + "\n");
}

void Journal::running(size_t job, const Config* config) {
  append(job, config != nullptr ? Json{{"start", config_json(*config)}} : Json::object());
}

void Journal::tried(size_t job, const Evaluation& evaluation, const Config& best) {
  Json event = evaluation_json(evaluation);
  event["best"] = config_json(best);
  append(job, std::move(event));
}

void Journal::finished(size_t job, const Entry& entry, const std::string& replaces) {
  append(job, {{"result", entry_json(entry)}, {"replaces", replaces}});
  if (output_.valid()) fdatasync(output_.get());
}

void Journal::remove() {
  if (output_.valid()) unlink(file_.c_str());
  output_ = Descriptor();
}

}  // namespace tftune
