#include "tune/llama/memory.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "problem/op.hpp"
#include "tftune/memory.hpp"
#include "tune/llama/settings.hpp"

namespace tftune::llama {
namespace {

std::string need_knob(const std::string& gpu) { return lower_case(gpu) + "_mib"; }

int64_t stated_need(const Config& config, const std::string& knob) {
  return config.contains(knob) ? int_knob(config, knob) : 0;
}

bool pins(const Config& config) { return config.contains("load_mode") && text_knob(config, "load_mode") == "none"; }

std::string mib_text(int64_t mib) { return format_bytes(static_cast<double>(mib) * mebi); }

}  // namespace

Buffers::Buffers(std::string_view log, const std::vector<Gpu>& gpus) {
  constexpr std::string_view model_mark = "print_info: file size", size_mark = " buffer size =";
  const size_t start = log.rfind(model_mark);
  if (start == log.npos) reject("llama-bench -v does not give the sizes of its buffers");
  const std::vector<std::string> lines = split(log.substr(start), '\n');
  const auto number_after = [](const std::string& line) { return std::atof(line.c_str() + line.rfind('=') + 1); };
  cpu_weights = number_after(lines[0]) * (lines[0].find("GiB") != std::string::npos ? 1024 : 1);
  // Each is a line like "load_tensors: CUDA0 model buffer size = 98.87 MiB".
  std::map<std::string, double> sizes;
  for (const std::string& line : lines) {
    const size_t end = line.find(size_mark), colon = line.rfind(": ", end);
    if (end == std::string::npos || colon == std::string::npos) continue;
    const std::string name(trim(line.substr(colon + 1, end - colon - 1)));
    // The buffers for a graph are reported again whenever they are made anew.
    sizes[name] = number_after(line) + (name.ends_with(" compute") ? 0 : sizes[name]);
  }
  for (const auto& [name, mib] : sizes) {
    const std::string device = name.substr(0, name.find(' '));
    const bool is_gpu = std::ranges::count(gpus, device, &Gpu::name) > 0, is_model = name.ends_with(" model");
    if (is_gpu) by_gpu[device] += mib;
    if (is_gpu && is_model) cpu_weights = std::max(cpu_weights - mib, 0.0);
    if (!is_gpu && !is_model) host_others += mib;
  }
}

double Buffers::on_gpus() const {
  double total = 0;
  for (const auto& gpu : by_gpu) total += gpu.second;
  return total;
}

bool can_pin(double mib) { return mib * mebi <= 0.8 * static_cast<double>(spare_memory_bytes()); }

Config needs_of(const Buffers& buffers, int64_t context, bool pins) {
  Config needs{{"context", context}, {"pinned_mib", pins ? std::llround(std::ceil(buffers.to_pin())) : 0}};
  for (const auto& [gpu, mib] : buffers.by_gpu) needs[need_knob(gpu)] = std::llround(std::ceil(mib));
  return needs;
}

std::map<std::string, std::string> shortages(const Config& config, const std::vector<Gpu>& gpus, int64_t context,
                                             bool are_placed) {
  std::string on_gpu;
  int64_t gpu_mib = 0;
  for (const Gpu& gpu : gpus) {
    gpu_mib += stated_need(config, need_knob(gpu.name));
    // Half of the spare memory may go to what has started since, such as a desktop's windows.
    if (const int64_t need = stated_need(config, need_knob(gpu.name)) + spare_gpu_mib / 2; need > gpu.free_mib)
      on_gpu = fmt::format("it needs {} on {}, and {} is free", mib_text(need), gpu.name, mib_text(gpu.free_mib));
  }
  if (const int64_t checked = stated_need(config, "context"); context > checked)
    on_gpu = fmt::format("it is known to fit a context of {} tokens, and this run has {}", checked, context);
  std::map<std::string, std::string> reasons;
  if (!on_gpu.empty() && stated_need(config, "ubatch_size") > usual_ubatch) reasons["ubatch_size"] = on_gpu;
  const int64_t pinned = stated_need(config, "pinned_mib") + (on_gpu.empty() || are_placed ? 0 : gpu_mib);
  if (pins(config) && !can_pin(static_cast<double>(pinned))) {
    reasons["load_mode"] = fmt::format("it would pin {}, and {} is free", mib_text(pinned),
                                       format_bytes(static_cast<double>(spare_memory_bytes())));
  }
  return reasons;
}

std::string costs_in_words(const Config& config, const std::vector<Gpu>& gpus) {
  std::string text;
  if (pins(config)) {
    text = fmt::format("; the load mode pins {} that no other process can share, and reads it at each start",
                       mib_text(stated_need(config, "pinned_mib")));
  }
  if (stated_need(config, "ubatch_size") <= usual_ubatch) return text;
  std::vector<std::string> needs;
  std::ranges::transform(gpus, std::back_inserter(needs), [&](const Gpu& gpu) {
    return fmt::format("{} on {}", mib_text(stated_need(config, need_knob(gpu.name))), gpu.name);
  });
  return text + fmt::format("; with these micro-batches, a context of {} tokens takes {}",
                            stated_need(config, "context"), fmt::join(needs, " and "));
}

}  // namespace tftune::llama
