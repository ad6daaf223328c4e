#include "tune/user/spec_tunable.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "problem/text.hpp"
#include "tune/user/program_trial.hpp"
#include "tune/user/scratch_folder.hpp"
#include "tune/user/spec.hpp"
#include "tune/user/user_tunable.hpp"

namespace tftune {
namespace {

constexpr int64_t max_spec_bytes = mebi;
constexpr int64_t max_source_bytes = gibi;

/// A sample is a whole run of the program. With fewer than 500 of them, racing would reach too few configs.
constexpr SamplingRules program_sampling{.rounds = 1, .fewest_samples_to_race = 500, .own_timeouts = true};

/// A spec file as it was when it was read, and the folder that its builds go to.
class LoadedSpec {
 public:
  LoadedSpec(std::string text, const std::filesystem::path& file)
      : text_(std::move(text)), folder_(std::filesystem::absolute(file).parent_path()) {
    // The hash ignores the JSON's formatting and the files' location.
    uint64_t hash = stable_hash(dump(parse_json(text_)));
    for (const std::string& source : spec.sources) {
      const std::string bytes = read_file(folder_ / source, max_source_bytes);
      hash = stable_hash(bytes, stable_hash(std::to_string(bytes.size()), hash));
    }
    spec.kernel.revision = static_cast<int>(hash % INT32_MAX) + 1;
  }

  Json recipe() {
    if (!scratch_) scratch_.emplace();
    return {
        {"spec", text_}, {"folder", bytes_json(folder_.native())}, {"scratch", bytes_json(scratch_->path().native())}};
  }

 private:
  std::string text_;
  std::filesystem::path folder_;
  std::optional<ScratchFolder> scratch_;

 public:
  ProgramSpec spec{text_};
};

class SpecTunable final : public UserTunable {
 public:
  SpecTunable(std::shared_ptr<LoadedSpec> loaded, const Shape& shape)
      : UserTunable(loaded->spec.kernel, shape, !loaded->spec.check.empty()), loaded_(std::move(loaded)) {}

  Json recipe() const override { return loaded_->recipe(); }
  SamplingRules sampling_rules() const override { return program_sampling; }

  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_program_trial(recipe(), problem);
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
                                   const std::string& device) {
  return parse_spec(read_file(file, max_spec_bytes), file, typed, device);
}

std::vector<SpecProblem> parse_spec(const std::string& text, const std::filesystem::path& file,
                                    const std::vector<Shape>& typed, const std::string& device) {
  return in_context(file.string(), [&] {
    const auto loaded = std::make_shared<LoadedSpec>(text, file);
    std::vector<SpecProblem> problems;
    for (const Shape& shape : shapes_to_tune(loaded->spec, typed)) {
      const auto tunable = std::make_shared<SpecTunable>(loaded, shape);
      loaded->spec.check_names(shape);
      const Problem problem = tunable->canonical(tunable->problem(shape, device, 1));
      if (!tunable->keeps_constraint(tunable->default_config({}, problem), shape))
        reject("found no config that keeps the constraints for {}", short_name(problem));
      problems.push_back({tunable, problem});
    }
    return problems;
  });
}

}  // namespace tftune
