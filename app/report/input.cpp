#include "report/input.hpp"

#include <set>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "machine/cpu.hpp"
#include "problem/json.hpp"
#include "problem/text.hpp"
#include "profile/format.hpp"
#include "profile/lookup.hpp"
#include "profile/migration.hpp"
#include "render/machine.hpp"
#include "tune/llama/gain.hpp"
#include "tune/workload/job.hpp"

namespace tftune::app::report {
namespace {

/// The value, or 0 if it or its ratio to another value could not be drawn on a logarithmic axis.
double usable(double value) { return value > 1e-30 && value < 1e30 ? value : 0; }

bool has(const Json& json, const char* key) { return json.contains(key) && !json[key].is_null(); }
double quantity_at(const Json& json, const char* key) { return has(json, key) ? usable(number_at(json, key)) : 0; }
std::string optional_text_at(const Json& json, const char* key) { return has(json, key) ? text_at(json, key) : ""; }
Config optional_config_at(const Json& json, const char* key) {
  return has(json, key) ? config_from(object_at(json, key)) : Config{};
}
Shape optional_shape_at(const Json& json, const char* key) {
  return has(json, key) ? shape_from(object_at(json, key)) : Shape{};
}

Ratio ratio_at(const Json& json) {
  return {quantity_at(json, "ratio"), quantity_at(json, "ratio_low"), quantity_at(json, "ratio_high")};
}

void for_each_item(const Json& json, const char* key, const std::function<void(const Json&)>& visit) {
  if (!has(json, key)) return;
  size_t number = 0;
  for (const Json& item : array_at(json, key))
    in_context(fmt::format("'{}', item {}", key, ++number), [&] { visit(item); });
}

Attribution attribution_at(const Json& json) {
  Attribution attribution{.note = optional_text_at(json, "functions_note")};
  for_each_item(json, "functions", [&](const Json& item) {
    attribution.functions.push_back(
        {text_at(item, "name"), usable(number_at(item, "baseline_ns")), usable(number_at(item, "median_ns"))});
  });
  return attribution;
}

/// Fills in the work and the working set from the op. An op that this release lacks is left out of the charts.
void add_work(Measurement& measurement) {
  Problem timed = measurement.problem;
  timed.cache = CacheState::hot;
  Work& work = measurement.work;
  try {
    const Tunable& tunable = require_tunable(timed.op);
    timed = tunable.op().canonical(timed);
    if (work.bytes <= 0) work = tunable.work(timed);
    work.peak_over_fma = tunable.peak_over_fma(timed, measurement.config);
    Machine any;
    complete(any.cpu);
    // Traffic counts twice what is both read and written; a footprint includes the trial's own copies.
    measurement.working_set_bytes =
        on_gpu(timed) ? work.bytes : std::min(work.bytes, tunable.footprint_bytes(any, timed));
  } catch (const Error&) {
    measurement.working_set_bytes = work.bytes;
  }
}

Measurement entry_measurement(const Entry& entry) {
  const Evidence& evidence = entry.evidence;
  const Ratio ratio{usable(evidence.ratio.estimate), usable(evidence.ratio.low), usable(evidence.ratio.high)};
  const double scale = whole_over_slice(entry);
  Measurement measurement{.problem = entry.problem,
                          .config = entry.config,
                          .is_default = ratio.estimate == 1 || !evidence.baseline.empty(),
                          .ns = usable(scale * evidence.tuned_ns),
                          .default_ns = evidence.baseline.empty() ? usable(scale * evidence.default_ns) : 0,
                          .ratio = ratio,
                          .remark = evidence.tuned_ns > 0 ? remarks_on(evidence) : "its cost is not a time"};
  add_work(measurement);
  return measurement;
}

Measurement tune_measurement(const Json& json) {
  const std::string& status = text_at(json, "status");
  if (!has(json, "config")) {
    return {.problem = problem_from(json),
            .remark = status == "unreached" ? "the budget did not reach it"
                      : status == "nearest" ? "a nearby entry serves it"
                                            : status + ": " + optional_text_at(json, "error")};
  }
  return entry_measurement({.problem = problem_from(json),
                            .config = config_from(object_at(json, "config")),
                            .evidence = evidence_from(json)});
}

Measurement bench_measurement(const Json& json) {
  const Shape whole = optional_shape_at(json, "slice_of");
  Measurement measurement{.problem = problem_from(json),
                          .config = config_from(object_at(json, "config")),
                          .defaults = optional_config_at(json, "default_config"),
                          .ns = usable(number_at(json, "median_ns")),
                          .default_ns = quantity_at(json, "default_median_ns"),
                          .ratio = ratio_at(json),
                          .remark = whole.empty() ? "" : "a slice of " + format_shape(whole),
                          .work = {quantity_at(json, "bytes"), quantity_at(json, "flops")},
                          .bandwidth_limit_ns = quantity_at(json, "bandwidth_limit_ns"),
                          .compute_limit_ns = quantity_at(json, "compute_limit_ns"),
                          .fraction_of_limit = quantity_at(json, "fraction_of_limit")};
  measurement.is_default = measurement.config == measurement.defaults;
  if (const std::string doubt = optional_text_at(json, "warning"); !doubt.empty())
    measurement.remark += (whole.empty() ? "doubtful: " : "; doubtful: ") + doubt;
  add_work(measurement);
  for_each_item(json, "sweep", [&](const Json& point) {
    measurement.sweep.push_back({config_from(object_at(point, "config")), quantity_at(point, "ratio")});
  });
  for_each_item(json, "failures", [&](const Json& failure) {
    measurement.sweep.push_back({config_from(object_at(failure, "config")), 0, text_at(failure, "reason")});
  });
  return measurement;
}

class InputReader {
 public:
  void add_file(const std::filesystem::path& file) {
    const std::string text = read_file(file, max_profile_bytes);
    file_ = parse_json(dump(file.filename().string()));  // As UTF-8, whatever the name's bytes.
    input_.files.push_back(file_);
    runs_.clear();
    in_context(file.string(), [&] { add_text(text); });
  }

  ReportInput release() { return std::move(input_); }

 private:
  void add_text(const std::string& text) {
    Json json = parse_maybe_profile(text, [&](Section section) { add_section(std::move(section)); });
    if (json.contains("devices")) return;
    migrate_results(json);
    if (const std::string warning = optional_text_at(json, "warning"); !warning.empty())
      input_.warnings.push_back(fmt::format("{}: {}", file_, warning));
    if (json.contains("cpu")) return add_detect(json);
    if (json.contains("verdict")) return add_gate(json);
    if (json.contains("results") && json.contains("machine")) return add_results(json);
    reject("neither a profile nor what bench, tune, gate or detect print with --json");
  }

  size_t place_of(const Hardware& hardware) {
    const auto [place, added] = places_.try_emplace(identity_of(hardware), input_.devices.size());
    if (added) input_.devices.push_back({hardware});
    return place->second;
  }

  size_t place_of(const Machine& machine, const Problem& problem) {
    const size_t place = place_of(hardware_of(machine, problem));
    if (!on_gpu(problem)) {
      input_.devices[place].cpu = machine.cpu;
    } else if (!is_cuda(problem.device)) {  // The page shows Vulkan's limits, which CUDA does not tell.
      input_.devices[place].gpu = gpu_of(machine, problem);
    }
    return place;
  }

  /// The current file's run on this device, created on first use.
  Run& run_at(size_t place, Origin origin) {
    std::vector<Run>& runs = input_.devices[place].runs;
    return runs_.insert(place).second ? runs.emplace_back(Run{origin, file_}) : runs.back();
  }

  void add_section(Section section) {
    Run& run = run_at(place_of(section.hardware), Origin::profile);
    for (Entry& entry : section.entries) {
      entry.problem.device = section.hardware.kind;
      run.measurements.push_back(entry_measurement(entry));
    }
  }

  void add_detect(const Json& json) {
    const Machine machine = machine_from(json);
    place_of(machine, {});
    for (const GpuInfo& gpu : machine.gpus) {
      if (!gpu.software) place_of(machine, {.device = device_name(gpu)});
    }
    for_each_item(json, "measured", [&](const Json& item) {
      const MeasuredLimit limit{text_at(item, "name"), text_at(item, "device"),
                                static_cast<int>(integer_at(item, "threads", 1, INT32_MAX)), quantity_at(item, "value"),
                                text_at(item, "unit")};
      const size_t place = place_of(machine, {.device = limit.device});
      if (limit.value > 0) input_.devices[place].limits.push_back(limit);
    });
  }

  void add_results(const Json& json) {
    const Machine machine = machine_from(object_at(json, "machine"));
    const Origin origin = json.contains("gains") ? Origin::tune : Origin::bench;
    if (array_at(json, "results").empty()) place_of(machine, {});
    for_each_item(json, "results", [&](const Json& item) {
      Measurement measurement = origin == Origin::tune ? tune_measurement(item) : bench_measurement(item);
      run_at(place_of(machine, measurement.problem), origin).measurements.push_back(std::move(measurement));
    });
    if (has(json, "tokens_per_second")) add_speeds(object_at(json, "tokens_per_second"), place_of(machine, {}));
    // A group's gain is over all its problems, so it belongs to a device only if there is no other.
    for_each_item(json, "gains", [&](const Json& gain) {
      if (runs_.size() != 1) return;
      run_at(*runs_.begin(), origin).group_speedups.emplace_back(text_at(gain, "group"), quantity_at(gain, "speedup"));
    });
  }

  /// A file may have only a prompt and a generation, with neither a depth nor the defaults.
  void add_speeds(const Json& json, size_t place) {
    if (const std::string warning = optional_text_at(json, "warning"); !warning.empty())
      input_.warnings.push_back(fmt::format("{}: {}", file_, warning));
    auto& tests =
        input_.devices[place]
            .models[has(json, "model") ? text_at(json, "model") + " " + optional_text_at(json, "setup") : file_];
    const auto add = [&](const std::string& name, const Json& test) {
      const auto depth = static_cast<int64_t>(std::min(quantity_at(has(test, "depth") ? test : json, "depth"), 1e9));
      for (const char* side : llama::side_names) {
        if (!has(test, side)) continue;
        const Json& rate = object_at(test, side);
        tests[{name, integer_at(test, "tokens")}][side][depth] = {quantity_at(rate, "estimate"),
                                                                  quantity_at(rate, "low"), quantity_at(rate, "high")};
      }
    };
    for_each_item(json, "tests", [&](const Json& test) { add(text_at(test, "test"), test); });
    for (const char* name : {"prompt", "generation"}) {
      if (has(json, name)) add(name, object_at(json, name));
    }
  }

  void add_gate(const Json& json) {
    if (has(json, "machine")) place_of(machine_from(object_at(json, "machine")), {});
    GateRun gate{file_,
                 lower_case(trim(text_at(json, "verdict"))),
                 optional_text_at(json, "baseline"),
                 optional_text_at(json, "candidate"),
                 quantity_at(json, "threshold"),
                 quantity_at(json, "confidence"),
                 quantity_at(json, "seconds")};
    for_each_item(json, "results", [&](const Json& item) {
      gate.rows.push_back({text_at(item, "name"), lower_case(trim(optional_text_at(item, "verdict"))), ratio_at(item),
                           quantity_at(item, "baseline_ns"), quantity_at(item, "median_ns"),
                           optional_text_at(item, "note"), attribution_at(item),
                           has(item, "threshold") ? quantity_at(item, "threshold") : gate.threshold});
      if (has(item, "improved") && item["improved"] == true)
        gate.rows.back().verdict = optional_text_at(item, "metric") == "memory" ? "smaller" : "faster";
    });
    input_.gates.push_back(std::move(gate));
  }

  ReportInput input_;
  std::map<Hardware, size_t> places_;
  std::string file_;
  std::set<size_t> runs_;  ///< The devices for which the present file has results.
};

}  // namespace

ReportInput read_input(const std::vector<std::string>& files) {
  InputReader reader;
  for (const std::string& file : files) reader.add_file(file);
  return reader.release();
}

}  // namespace tftune::app::report
