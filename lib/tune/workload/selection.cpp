#include "tune/workload/selection.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "problem/text.hpp"
#include "runtime/recording.hpp"
#include "tune/workload/attention_jobs.hpp"
#include "tune/workload/model_jobs.hpp"

namespace tftune {
namespace {

constexpr double brief_call_seconds = 10e-6;

bool among(const std::vector<std::string>& values, const std::string& value) {
  return std::ranges::count(values, value) > 0;
}

class Selector {
 public:
  Selector(const Devices& devices, const Selection& selection, bool to_run)
      : devices_(devices), selection_(selection), to_run_(to_run) {
    for (const std::string& op : selection.ops) tunables_.push_back(&require_tunable(op));
    if (tunables_.empty()) tunables_.assign(all_tunables().begin(), all_tunables().end());
    for (const int threads : selection.threads) budgets_.insert(usable(threads));
    if (budgets_.empty()) budgets_.insert(devices_.threads);
  }

  Workload select() {
    const bool from_files = !selection_.model.empty() || !selection_.recording.empty();
    if (selection_.model.empty() &&
        (!selection_.batches.empty() || !selection_.purpose.empty() || selection_.context > 0)) {
      reject("--batch, --context and --for describe a model; name one with --model");
    }
    if (from_files && !selection_.shapes.empty())
      reject("--shape cannot go with --model or --workload, which bring their own shapes");
    if (is_cuda(selection_.device) && selection_.spec.empty())
      reject("--device {} is for a spec; tftune's own kernels run on Vulkan devices, named gpu or gpu:N",
             selection_.device);
    workload_.weighted = from_files;
    if (!selection_.model.empty()) add_model();
    if (!selection_.recording.empty()) add_recording();
    if (!selection_.spec.empty()) add_spec(from_files);
    if (!from_files && selection_.spec.empty()) add_ops();
    if (workload_.jobs.empty()) {
      if (first_refusal_) throw Error(*first_refusal_);
      workload_.notes.insert(workload_.notes.begin(), "nothing to run: no problem matches the selectors");
      reject("{}", fmt::join(workload_.notes, "; "));
    }
    for (const auto& attribute : selection_.attributes) {
      if (!used_attributes_.contains(attribute.first)) {
        reject("no selected op has an attribute '{}'; `tftune ops` lists them", attribute.first);
      }
    }
    return std::move(workload_);
  }

 private:
  void note(const std::string& text) {
    if (noted_.insert(text).second) workload_.notes.push_back(text);
  }

  int usable(int threads) {
    const int most = devices_.budget_for(threads);
    if (threads > most)
      note(fmt::format("this process may use only {} threads, so that many are used instead of {}", most, threads));
    return most;
  }

  /// Records an error that is thrown only if no problem at all can run.
  void refuse(const Error& error) {
    if (!first_refusal_) first_refusal_ = error;
  }

  /// The named device; else a named op's first device that exists; else every device that exists.
  std::vector<std::string> devices_for(const OpSpec& op) {
    if (!selection_.device.empty()) {
      if (among(op.devices, device_kind(selection_.device))) return {devices_.resolve(selection_.device)};
      if (!selection_.ops.empty())
        reject("{} runs on: {}; got --device {}", op.name, fmt::join(op.devices, ", "), selection_.device);
      return {};
    }
    std::vector<std::string> devices;
    for (const std::string& kind : op.devices) {
      if (!selection_.ops.empty() && !devices.empty()) break;
      try {
        devices.push_back(devices_.resolve(kind));
      } catch (const Error& error) {
        note(fmt::format("skipping the GPU: {}", error.what()));
        refuse(error);
      }
    }
    return devices;
  }

  /// The selectors that apply to any problem of this op, set on `problem`.
  Problem selected(const OpSpec& op, Problem problem) {
    problem.op = op.name;
    if (!selection_.dtype.empty()) problem.dtype = selection_.dtype;
    problem.cache = selection_.cache.value_or(problem.cache);
    for (const auto& [name, value] : selection_.attributes) {
      if (tunables_.size() > 1 && std::ranges::count(op.attributes, name, &AttributeSpec::name) == 0) continue;
      problem.attributes[name] = value;
      used_attributes_.insert(name);
    }
    return problem;
  }

  void add(Job job) {
    job.problem = job.tunable->op().canonical(job.problem);
    const auto [place, added] = places_.try_emplace(job.problem, workload_.jobs.size());
    if (added) {
      workload_.jobs.push_back(std::move(job));
    } else if (workload_.weighted) {
      double& count = workload_.jobs[place->second].count;
      count = std::min<double>(count + job.count, max_elements);
    }
  }

  void add_if_it_fits(const Tunable& tunable, Problem problem, bool typed) {
    problem = tunable.op().canonical(problem);
    const Machine& machine = devices_.machine_for(problem);
    const double needed = tunable.footprint_bytes(machine, problem);
    const double free = memory_allowance(machine, problem);
    // Each gets an equal share of a budget, but the standard problems on which programs spend little time share one.
    const bool brief = !typed && estimated_seconds(machine, tunable, problem) < brief_call_seconds;
    if (needed <= free || !to_run_)
      return add({.tunable = &tunable, .problem = problem, .group = brief ? "brief calls" : to_string(problem)});
    const Error error(ErrorKind::out_of_memory, fmt::format("{} needs {} of memory, and {} is free", to_string(problem),
                                                            format_bytes(needed), format_bytes(free)));
    if (typed) throw Error(error);
    note(fmt::format("left out: {}", error.what()));
    refuse(error);
  }

  /// How well an op's answer to a typed shape helps the user: the best one is kept for each shape.
  enum class Answer { foreign_dimensions, own_dimensions, accepted };
  using Answers = std::map<Shape, std::pair<Answer, std::optional<Error>>>;

  /// The typed shapes that this op takes. With several ops, each shape need suit only one of them.
  std::vector<Shape> shapes_for(const Op& op, Answers& answers) {
    const OpSpec& spec = op.spec();
    const std::string device = op.runs_on(selection_.device) ? selection_.device : spec.devices.front();
    const auto is_own = [&](const auto& named) {
      return std::ranges::count(spec.dimensions, named.first, &DimensionSpec::name) > 0;
    };
    std::vector<Shape> shapes;
    for (const Shape& shape : selection_.shapes) {
      try {
        op.canonical(selected(spec, {.device = device, .dtype = spec.dtypes.front(), .shape = shape, .threads = 1}));
        shapes.push_back(shape);
        answers[shape] = {Answer::accepted, std::nullopt};
      } catch (const Error& error) {
        const Answer answer = std::ranges::all_of(shape, is_own) ? Answer::own_dimensions : Answer::foreign_dimensions;
        if (!answers.contains(shape) || answers[shape].first < answer) answers[shape] = {answer, error};
      }
    }
    return shapes;
  }

  void add_ops() {
    Answers answers;
    std::vector<std::vector<Shape>> shapes(tunables_.size());
    std::ranges::transform(tunables_, shapes.begin(),
                           [&](const Tunable* tunable) { return shapes_for(tunable->op(), answers); });
    for (const auto& [shape, answer] : answers) {
      if (answer.second) throw Error(*answer.second);
    }
    for (size_t index = 0; index < tunables_.size(); ++index) {
      const OpSpec& op = tunables_[index]->op().spec();
      if (!selection_.shapes.empty() && shapes[index].empty()) {
        if (!selection_.ops.empty()) reject("{} takes none of the shapes given; see `tftune ops {}`", op.name, op.name);
        continue;
      }
      if (selection_.ops.empty() && !selection_.dtype.empty() && !among(op.dtypes, selection_.dtype)) continue;
      for (const std::string& device : devices_for(op)) {
        for (const int threads : budgets_) {
          add_op(*tunables_[index], selected(op, {.device = device, .dtype = op.dtypes.front(), .threads = threads}),
                 shapes[index]);
        }
      }
    }
  }

  void add_op(const Tunable& tunable, Problem base, const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      base.shape = shape;
      base.cache = selection_.cache.value_or(tunable.op().usual_cache(base));
      add_if_it_fits(tunable, base, true);
    }
    if (!shapes.empty()) return;
    for (const Problem& problem : tunable.standard_problems(devices_.machine_for(base), base)) {
      add_if_it_fits(tunable, selected(tunable.op().spec(), problem), false);
    }
  }

  /// Adds a job from a model or a recording, or says why the selectors leave it out.
  std::optional<std::string> add_from_file(Job job, const std::string& device) {
    const OpSpec& op = job.tunable->op().spec();
    if (std::ranges::count(tunables_, job.tunable) == 0) return fmt::format("--op does not name {}", op.name);
    if (!job.tunable->op().runs_on(device)) return fmt::format("{} does not run on {}", op.name, device);
    if (!selection_.dtype.empty() && !among(op.dtypes, selection_.dtype))
      return fmt::format("{} has no dtype {}", op.name, selection_.dtype);
    job.problem = selected(op, job.problem);
    job.problem.device = devices_.resolve(device);
    add(std::move(job));
    return std::nullopt;
  }

  void add_spec(bool with_files) {
    if (with_files || !selection_.ops.empty() || !selection_.dtype.empty() || !selection_.attributes.empty() ||
        selection_.cache) {
      reject("--spec cannot go with --op, --dtype, --attr, --cache, --model or --workload");
    }
    const std::string device = devices_.resolve(selection_.device.empty() ? "cpu" : selection_.device);
    for (auto [tunable, problem] : read_spec(selection_.spec, selection_.shapes, device, selection_.kept_builds)) {
      for (const int threads : budgets_) {
        problem.threads = threads;
        add({.tunable = tunable.get(),
             .problem = problem,
             .group = to_string(tunable->op().canonical(problem)),
             .owner = tunable});
      }
    }
  }

  void add_model() {
    Model model = read_model(selection_.model);
    leave_out_unfit_attention(model);
    for (const std::string& text : model.notes) note(text);
    workload_.gguf = model.gguf;
    if (!model.gguf.empty())
      workload_.server = model.is_ollamas ? "ollama serve" : "llama-server -m " + shell_word(model.gguf.native());
    if (selection_.purpose == "training" &&
        std::ranges::any_of(model.linears, [](const Linear& one) { return !one.format.empty(); }))
      note("16-bit weights are tuned as fp32, since matmul needs weights that are packed once");
    for (const int threads : budgets_) {
      for (Job job : model_jobs(model, selection_)) {
        job.problem.threads = threads;
        if (budgets_.size() > 1) job.group += ", " + counted(threads, "thread");
        if (!model.gguf.empty() && job.tunable == &require_tunable("matmul")) {
          const bool packs = plugin_packs(devices_.machine_for(job.problem).cpu, job.problem, format_of(job.problem));
          // Which of Ollama's engines runs a model depends on the version, and one of them packs nothing.
          if (packs && model.is_ollamas) add_of_model(job);
          if (!packs || model.is_ollamas) job.problem.attributes["storage"] = "in_place";
        }
        add_of_model(job);
      }
    }
    if (selection_.context > 0) add_context_notes(model);
  }

  void add_of_model(const Job& job) {
    if (const auto why = add_from_file(job, selection_.device.empty() ? "cpu" : selection_.device))
      note(fmt::format("left out: the model's {} problems, since {}", job.tunable->op().spec().name, *why));
  }

  void add_context_notes(const Model& model) {
    const int64_t longest = model.attention.longest_context;
    if (std::ranges::none_of(model.attention.layers, [](const auto& layers) { return layers.first.cached; })) {
      note("--context adds no problem, since no layer of the model is known to attend to a cache");
    } else if (std::ranges::count(workload_.jobs, &require_tunable("attention"), &Job::tunable) == 0) {
      note("--context adds no problem, since the selectors leave attention out");
    } else if (longest > 0 && selection_.context > longest) {
      note(fmt::format("--context is longer than the {} tokens that the model was trained for", longest));
    }
  }

  /// Says why the problem is left out, if it is.
  std::optional<std::string> add_recorded(const Problem& problem, double count) {
    if (find_op(problem.op) == nullptr) return fmt::format("this release has no op '{}'", problem.op);
    // The recording's GPU index belongs to the machine that made it.
    const std::string kind = device_kind(problem.device);
    if (!selection_.device.empty() && device_kind(selection_.device) != kind)
      return fmt::format("they ran on the {}, and --device names another", kind);
    Job job{.tunable = &require_tunable(problem.op), .problem = problem, .count = count, .group = "the recording"};
    for (const int threads : selection_.threads.empty() ? std::set{usable(problem.threads)} : budgets_) {
      job.problem.threads = threads;
      try {
        if (auto why = add_from_file(job, selection_.device.empty() ? kind : selection_.device)) return why;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unavailable) reject("{}: {}", selection_.recording.string(), error.what());
        refuse(error);
        return error.what();
      }
    }
    return std::nullopt;
  }

  void add_recording() {
    const Recording recording = read_recording(selection_.recording);
    if (const auto& torn = recording.torn_lines; !torn.empty()) {
      note(fmt::format("{}: skipped a record that was cut off on {} of {}, the first of them line {}",
                       selection_.recording.string(), torn.size(), counted(recording.lines, "line"), torn.front()));
    }
    double calls = 0;
    std::map<std::string, double> left_out;
    for (const auto& [problem, count] : recording.counts) {
      calls += count;
      if (const auto why = add_recorded(problem, count)) left_out[*why] += count;
    }
    for (const auto& [why, count] : left_out)
      note(fmt::format("left out: {:.3g}% of the recorded calls, since {}", 100 * count / calls, why));
  }

  const Devices& devices_;
  const Selection& selection_;
  bool to_run_;
  std::vector<const Tunable*> tunables_;
  std::set<int> budgets_;
  Workload workload_;
  std::map<Problem, size_t> places_;
  std::set<std::string> used_attributes_, noted_;
  std::optional<Error> first_refusal_;
};

}  // namespace

Workload select_workload(const Devices& devices, const Selection& selection, bool to_run) {
  return Selector(devices, selection, to_run).select();
}

}  // namespace tftune
