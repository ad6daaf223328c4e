#include "tune/user/spec_tunable.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "problem/text.hpp"
#include "tune/cache/folders.hpp"
#include "tune/cache/kept_builds.hpp"
#include "tune/user/program_trial.hpp"
#include "tune/user/scratch_folder.hpp"
#include "tune/user/spec.hpp"
#include "tune/user/user_tunable.hpp"

namespace tftune {
namespace {

constexpr int64_t max_spec_bytes = mebi;
constexpr int64_t max_source_bytes = gibi;

/// The keys that say which configs and shapes to try, and change no config's cost.
constexpr std::array scope_keys{"knobs", "default", "constraints", "shapes", "description", "flops", "bytes"};

/// A spec file as it was when it was read, and the folder that its builds go to.
class LoadedSpec {
 public:
  LoadedSpec(std::string text, const std::filesystem::path& file, KeptBuilds kept)
      : text_(std::move(text)),
        file_(std::filesystem::absolute(file)),
        folder_(std::filesystem::canonical(file_.parent_path())),
        kept_(kept) {
    // The hashes ignore the JSON's formatting, and the revision ignores the files' location too.
    Json json = parse_json(text_);
    uint64_t revision = stable_hash(dump(json));
    uint64_t sources = 0;
    for (const std::string& source : spec.sources) {
      const std::string bytes = read_file(folder_ / source, max_source_bytes);
      for (uint64_t* hash : {&revision, &sources})
        *hash = stable_hash(bytes, stable_hash(std::to_string(bytes.size()), *hash));
    }
    spec.kernel.revision = hashed_revision(revision);
    build_inputs_ = std::to_string(sources) + program_stamp() + argument_stamps(spec.build);
    for (const char* key : scope_keys) json.erase(key);
    version_ = hashed_name(dump(json) + build_inputs_ + argument_stamps(spec.run) + argument_stamps(spec.check));
  }

  Json recipe() {
    if (!place_) claim_place();
    Json recipe{{"spec", text_},
                {"folder", bytes_json(folder_.native())},
                {"builds", place_->json()},
                {"inputs", build_inputs_}};
    if (temporary_) recipe["temporary"] = bytes_json(temporary_->path().native());
    return recipe;
  }

  /// The version has the hash of the sources. It vouches for a cost until a build shows that they are not all.
  HistoryKey history_key() const {
    return {folder_, version_, spec.sources.empty() ? "" : "sources" + (place_ ? place_->generation() : "")};
  }

  bool builds_ahead() const { return !spec.build.empty() && spec.builds_apart(); }

 private:
  /// Of the compiler, or of the program if the spec does not build it.
  std::string program_stamp() const {
    return file_stamp(find_program((spec.build.empty() ? spec.run : spec.build).front(), folder_));
  }

  /// Of the files that a command names, such as a script, unless they are hashed. Where a build writes outside
  /// {dir}, they may be its own products.
  std::string argument_stamps(const CommandPattern& command) const {
    std::string stamps;
    if (!spec.sources.empty() && !spec.builds_apart()) return stamps;
    for (const std::string& argument : command) {
      const auto is_named = [&](const std::string& source) {
        return (folder_ / source).lexically_normal() == (folder_ / argument).lexically_normal();
      };
      if (std::ranges::none_of(spec.sources, is_named)) stamps += file_stamp(folder_ / argument);
    }
    return stamps;
  }

  /// Without sources, nothing would tell whether a kept build is that of today's code.
  void claim_place() {
    if (kept_ != KeptBuilds::none && !spec.builds_apart()) {
      spec_lock_ = Descriptor(open(file_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
      if (flock(spec_lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        reject("another run is tuning {}, and the two would overwrite each other's builds; build into {{dir}}",
               file_.string());
    }
    if (kept_ != KeptBuilds::none && builds_ahead() && !spec.sources.empty())
      place_ = BuildPlace::claim(folder_ / spec.kernel.name, kept_ == KeptBuilds::new_ones);
    if (!place_) place_ = BuildPlace::scratch(scratch_.emplace().path());
    if (builds_ahead()) temporary_.emplace();
  }

  std::string text_;
  std::filesystem::path file_, folder_;
  KeptBuilds kept_;
  std::string build_inputs_, version_;
  std::optional<ScratchFolder> scratch_, temporary_;
  std::optional<BuildPlace> place_;
  Descriptor spec_lock_;

 public:
  ProgramSpec spec{text_};
};

class SpecTunable final : public UserTunable {
 public:
  SpecTunable(std::shared_ptr<LoadedSpec> loaded, const Shape& shape)
      : UserTunable(loaded->spec.kernel, shape, !loaded->spec.check.empty()), loaded_(std::move(loaded)) {}

  Json recipe() const override { return loaded_->recipe(); }
  std::optional<HistoryKey> history_key() const override { return loaded_->history_key(); }
  Work work(const Problem& problem) const override { return loaded_->spec.work(problem.shape); }

  SamplingRules sampling_rules() const override {
    return {.rounds = 1,
            .fewest_samples_to_race = fewest_runs_to_race,
            .own_timeouts = true,
            .builds_ahead = loaded_->builds_ahead()};
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_program_trial(context, recipe(), problem);
  }

  /// Where each build replaces the one before, the time of a sample includes a build.
  double try_default(const Search& search) const override {
    double start = steady_seconds();
    const size_t known = search.state.history.size();
    find_working_default(search);
    const bool apart = loaded_->spec.builds_apart();
    if (apart) start = steady_seconds();
    search.sampler.sample(search.space.defaults, usual_sample_seconds);
    const size_t builds = apart ? 1 : std::max<size_t>(search.state.history.size() - known, 1);
    return (steady_seconds() - start) / static_cast<double>(builds);
  }

 private:
  std::shared_ptr<LoadedSpec> loaded_;
};

std::vector<Shape> shapes_to_tune(const ProgramSpec& spec, std::vector<Shape> typed) {
  if (spec.shapes.empty()) return typed.empty() ? std::vector<Shape>(1) : typed;
  const Shape& first = spec.shapes.front();
  for (Shape& shape : typed) {
    shape.insert(first.begin(), first.end());
    if (shape.size() > first.size())
      reject("--shape gives {}, and the spec's shapes are like {}", format_shape(shape), format_shape(first));
  }
  return typed.empty() ? spec.shapes : typed;
}

}  // namespace

std::vector<SpecProblem> read_spec(const std::filesystem::path& file, const std::vector<Shape>& typed,
                                   const std::string& device, KeptBuilds kept) {
  const std::string text = read_file(file, max_spec_bytes);
  cache_limit_bytes();  // A worker would blame a bad limit on a config.
  return in_context(file.string(), [&] {
    const auto loaded = std::make_shared<LoadedSpec>(text, file, kept);
    std::vector<SpecProblem> problems;
    for (const Shape& shape : shapes_to_tune(loaded->spec, typed)) {
      const auto tunable = std::make_shared<SpecTunable>(loaded, shape);
      loaded->spec.check_names(shape);
      loaded->spec.work(shape);
      const Problem problem = tunable->canonical(tunable->problem(shape, device, 1));
      if (!tunable->keeps_constraint(tunable->default_config({}, problem), shape))
        reject("found no config that keeps the constraints for {}", short_name(problem));
      problems.push_back({tunable, problem});
    }
    return problems;
  });
}

}  // namespace tftune
