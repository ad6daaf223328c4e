#include "runtime/recording.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <bit>
#include <mutex>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "problem/json.hpp"
#include "profile/migration.hpp"

namespace tftune {

struct CallCounter::Tally {
  std::string problem_json;
  std::atomic<int64_t> calls{0};
  std::atomic<int64_t> written{0};
};

namespace {

bool recording_stopped = false;

/// One per process, like TFTUNE_RECORD itself. It is never destroyed: plans may run while the process exits.
class Recorder {
 public:
  static Recorder& instance() {
    static auto* recorder = new Recorder;
    return *recorder;
  }

  const std::string& fault() const { return fault_; }

  CallCounter::Tally* tally_for(const Problem& problem) {
    if (!output_.valid()) return nullptr;
    const std::scoped_lock lock(mutex_);
    const auto [place, added] = tallies_.try_emplace(problem);
    if (added) place->second.problem_json = dump(problem_json(problem));
    return &place->second;
  }

  /// One write of one line to a file opened for appending, so that threads and processes do not mix their lines.
  void write(CallCounter::Tally& tally) const {
    const int64_t calls = tally.calls;
    int64_t written = tally.written;
    while (written < calls && !tally.written.compare_exchange_weak(written, calls)) {
    }
    if (written >= calls) return;
    write_all(output_, fmt::format("{{\"count\":{},\"format\":{},\"problem\":{}}}\n", calls - written, stored_format,
                                   tally.problem_json));
  }

 private:
  Recorder() {
    const char* file = std::getenv("TFTUNE_RECORD");
    if (recording_stopped || file == nullptr || *file == '\0') return;
    output_ = Descriptor(open(file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
    if (!output_.valid()) {
      fault_ = fmt::format("TFTUNE_RECORD: cannot write {}: {}", file, std::generic_category().message(errno));
      return;
    }
    std::atexit([] {
      const std::scoped_lock lock(instance().mutex_);
      for (auto& entry : instance().tallies_) instance().write(entry.second);
    });
    // A forked child must not report its parent's calls again.
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     for (auto& entry : instance().tallies_) entry.second.written = entry.second.calls.load();
                     instance().mutex_.unlock();
                   });
  }

  Descriptor output_;
  std::string fault_;
  std::mutex mutex_;
  std::map<Problem, CallCounter::Tally> tallies_;
};

bool is_json(std::string_view text) {
  try {
    parse_json(text);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

CallCounter::CallCounter(const Problem& problem) : tally_(Recorder::instance().tally_for(problem)) {}

void CallCounter::add(int64_t calls) const {
  // Written each time the count doubles, so a process that is killed leaves at least half of every count.
  const auto before = static_cast<uint64_t>(tally_->calls.fetch_add(calls));
  if (std::bit_width(before + calls) > std::bit_width(before)) Recorder::instance().write(*tally_);
}

void stop_recording() { recording_stopped = true; }

std::string recording_fault() { return Recorder::instance().fault(); }

Recording read_recording(const std::filesystem::path& file) {
  const std::string text = read_file(file, max_recording_bytes);
  Recording recording;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    ++recording.lines;
    std::string_view line = trim(std::string_view(text).substr(begin, end - begin));
    if (line.empty() || line == "\xEF\xBB\xBF") continue;
    // A write that was cut off leaves the start of a record at the end of the file, or in front of the next record.
    if (!is_json(line) && line.starts_with('{')) {
      const size_t next = line.rfind(R"({"count")");
      const bool followed = next != 0 && next != line.npos;
      if (followed || (recording.lines > 1 && text.find_first_not_of(" \r\n", end) == text.npos)) {
        recording.torn_lines.push_back(recording.lines);
        if (!followed || !is_json(line.substr(next))) continue;
        line.remove_prefix(next);
      }
    }
    in_context(fmt::format("{}, line {}", file.string(), recording.lines), [&] {
      Json record = parse_json(line);
      require_known_format(record, "the line");
      migrate_record(record);
      int64_t& count = recording.counts[problem_from(object_at(record, "problem"))];
      count = std::min(count + integer_at(record, "count", 1, max_elements), max_elements);
    });
  }
  if (recording.counts.empty())
    reject("{} records no call; run the application with TFTUNE_RECORD set to it", file.string());
  return recording;
}

}  // namespace tftune
