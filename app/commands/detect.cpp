#include "base/text.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "machine/cpu.hpp"
#include "machine/isa.hpp"
#include "problem/json.hpp"
#include "profile/lookup.hpp"
#include "profile/migration.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"
#include "tftune/error.hpp"
#include "tune/run/hardware_limits.hpp"

namespace tftune {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MeasuredLimit, name, device, threads, value, unit)
}  // namespace tftune

namespace tftune::app {
namespace {

struct DetectArguments {
  std::string topology;
  std::string isa;
  bool measure = false;
  bool json = false;
};

/// The default config of every standard CPU problem.
Json defaults_json(const Machine& machine) {
  Json defaults = Json::array();
  for (const Tunable* tunable : all_tunables()) {
    const Op& op = tunable->op();
    if (!op.runs_on("cpu")) continue;
    const Problem base{.dtype = op.spec().dtypes.front(), .threads = machine.cpu.usable_threads};
    for (const Problem& standard : tunable->standard_problems(machine, base)) {
      const Problem problem = op.canonical(standard);
      defaults.push_back(problem_json(problem));
      defaults.back()["config"] = config_json(op.default_config(machine, problem));
    }
  }
  return defaults;
}

std::string limits_text(const std::vector<MeasuredLimit>& limits) {
  Table table({"Measured", "on", ">", ""});
  for (const MeasuredLimit& limit : limits) {
    table.add({limit.name, place_of({.device = limit.device, .threads = limit.threads}),
               fmt::format("{:.0f}", limit.value), limit.unit});
  }
  return "\n" + table.text();
}

Exit detect(const DetectArguments& arguments) {
  Machine machine{.cpu = arguments.topology.empty() ? detect_cpu() : read_topology(arguments.topology)};
  if (!arguments.isa.empty()) machine.cpu.isa = required_extensions(parse_isa(arguments.isa));
  std::string no_gpu = arguments.topology.empty() ? "Vulkan reports no device" : "a topology file lists none";
  try {
    if (arguments.topology.empty()) machine.gpus = detect_gpus();
  } catch (const Error& error) {
    no_gpu = error.what();
  }
  if (arguments.topology.empty()) machine.cuda_gpus = Devices(machine.cpu).machine_for({.device = "cuda"}).cuda_gpus;
  const auto limits =
      arguments.measure ? measure_limits(Context({.use_profile = false})) : std::vector<MeasuredLimit>{};
  if (arguments.json) {
    Json json = machine_json(machine);
    json["format"] = stored_format;
    json["defaults"] = defaults_json(machine);
    if (machine.gpus.empty()) json["no_gpu_reason"] = no_gpu;
    if (arguments.measure) json["measured"] = limits;
    print_json(json);
    return Exit::success;
  }
  print(describe(machine.cpu));
  for (const GpuInfo& gpu : machine.gpus) print(describe(gpu));
  if (machine.gpus.empty()) print(fmt::format("GPU       none: {}\n", no_gpu));
  for (const GpuInfo& gpu : machine.cuda_gpus) {
    print(fmt::format("{:<10}{}, for kernels of your own; {}, {} of memory\n", cuda_device_name(gpu), gpu.name,
                      gpu.driver, format_bytes(gpu.memory_bytes)));
  }
  print("\nDefaults\n" + describe_thresholds(machine, {}, machine.cpu.usable_threads));
  if (arguments.measure) print(limits_text(limits));
  return Exit::success;
}

}  // namespace

void add_detect(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<DetectArguments>();
  CLI::App* parser = app.add_subcommand("detect", "Describe this machine and the defaults that follow from it");
  auto* topology = add_value(*parser, "--topology", arguments->topology, "FILE.xml",
                             "Describe the machine of this hwloc XML file instead");
  parser->add_option("--isa", arguments->isa, "The kernels to assume for that machine: portable, neon, avx2 or avx512")
      ->needs(topology);
  parser->add_flag("--measure", arguments->measure, "Also measure bandwidth and the FMA peak")->excludes(topology);
  parser->add_flag("--json", arguments->json, "Print JSON");
  commands.push_back({parser, [arguments] { return detect(*arguments); }});
}

}  // namespace tftune::app
