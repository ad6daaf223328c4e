#include "tune/spec/spec_tunable.hpp"

#include <cstdlib>
#include <list>

#include "core/fail.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "core/user_op.hpp"
#include "tune/spec/program_trial.hpp"

namespace tftune {
namespace {

constexpr int64_t max_spec_bytes = mebi;
constexpr int64_t max_source_bytes = gibi;

/// A spec file as it was when it was read, and the folder that its builds go to.
class LoadedSpec {
 public:
  LoadedSpec(Json json, const std::filesystem::path& file)
      : json_(std::move(json)), folder_(std::filesystem::absolute(file).parent_path()) {
    // The layout of the JSON is no change, and neither is the place where the files lie.
    uint64_t hash = stable_hash(dump(json_));
    for (const std::string& source : spec.sources) {
      const std::string bytes = read_file(folder_ / source, max_source_bytes);
      hash = stable_hash(bytes, stable_hash(std::to_string(bytes.size()), hash));
    }
    spec.kernel.revision = static_cast<int>(hash % INT32_MAX) + 1;
  }
  ~LoadedSpec() {
    std::error_code ignored;
    if (!scratch_.empty()) std::filesystem::remove_all(scratch_, ignored);
  }
  LoadedSpec(const LoadedSpec&) = delete;
  LoadedSpec& operator=(const LoadedSpec&) = delete;

  Json for_worker() {
    if (scratch_.empty()) {
      std::string name = std::filesystem::absolute(std::filesystem::temp_directory_path() / "tftune-XXXXXX");
      if (mkdtemp(name.data()) == nullptr) fail_on_file("make", name);
      scratch_ = name;
    }
    // As bytes, since JSON's text cannot hold a path that is not UTF-8.
    const auto bytes = [](const std::string& path) { return std::vector<unsigned char>(path.begin(), path.end()); };
    return {{"spec", json_}, {"folder", bytes(folder_)}, {"scratch", bytes(scratch_)}};
  }

 private:
  Json json_;
  std::filesystem::path folder_, scratch_;

 public:
  ProgramSpec spec{json_};
};

class SpecTunable final : public UserOp, public Tunable {
 public:
  SpecTunable(std::shared_ptr<LoadedSpec> source, const Shape& shape)
      : UserOp(source->spec.kernel, shape), loaded(std::move(source)) {}

  const Op& op() const override { return *this; }

  std::vector<Knob> space(const Machine& /*machine*/, const Problem& /*problem*/) const override {
    std::vector<Knob> knobs;
    for (const auto& [name, values] : loaded->spec.kernel.knobs) knobs.push_back({name, values});
    return knobs;
  }

  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_program_trial(loaded->for_worker(), problem);
  }

  void annotate(const Machine& /*machine*/, const Problem& /*problem*/, Sampler& /*sampler*/,
                Evidence& evidence) const override {
    evidence.unchecked = loaded->spec.check.empty();
  }

  // Nothing is known of what the program does.
  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& /*base*/,
                                         Suite /*suite*/) const override {
    return {};
  }
  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& /*problem*/) const override { return {}; }
  Work work(const Problem& /*problem*/) const override { return {}; }
  std::vector<Problem> test_problems(const std::string& /*device*/) const override { return {}; }
  double footprint_bytes(const Machine& /*machine*/, const Problem& /*problem*/) const override { return 0; }
  Problem slice(const Problem& problem, double /*fraction*/) const override { return problem; }

  std::shared_ptr<LoadedSpec> loaded;
};

/// The newest first.
std::list<SpecTunable>& spec_tunables() {
  static std::list<SpecTunable> tunables;
  return tunables;
}

LoadedSpec* loaded_spec(const Problem& problem) {
  for (const SpecTunable& tunable : spec_tunables()) {
    if (tunable.spec().name == problem.op) return tunable.loaded.get();
  }
  return nullptr;
}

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

std::vector<Job> spec_jobs(const std::filesystem::path& file, const std::vector<Shape>& typed,
                           const std::string& device, const std::set<int>& thread_budgets) {
  const Json json = read_json(file, max_spec_bytes);
  return in_context(file.string(), [&] {
    const auto loaded = std::make_shared<LoadedSpec>(json, file);
    std::vector<Job> jobs;
    for (const Shape& shape : shapes_to_tune(loaded->spec, typed)) {
      const SpecTunable& tunable = spec_tunables().emplace_front(loaded, shape);
      loaded->spec.check_names(shape);
      for (const int threads : thread_budgets) {
        const Problem problem = tunable.canonical(tunable.problem(shape, device, threads));
        jobs.push_back({.tunable = &tunable, .problem = problem, .group = to_string(problem)});
      }
      if (!tunable.keeps_constraint(tunable.default_config({}, jobs.back().problem), shape))
        reject("found no config that keeps the constraints for {}", to_string(jobs.back().problem));
    }
    return jobs;
  });
}

const ProgramSpec* spec_of(const Problem& problem) {
  const LoadedSpec* loaded = loaded_spec(problem);
  return loaded != nullptr ? &loaded->spec : nullptr;
}

Json spec_for_worker(const Problem& problem) {
  LoadedSpec* loaded = loaded_spec(problem);
  return loaded != nullptr ? loaded->for_worker() : Json();
}

}  // namespace tftune
