#include "core/describe.hpp"

#include "core/text.hpp"

namespace tftune {

std::string threads_pay_from(const std::function<Config(int64_t elements)>& config_at) {
  for (int64_t elements = kibi; elements < gibi; elements *= 2) {
    if (int_knob(config_at(elements), "threads") > 1) return "threads pay from " + format_count(elements) + " elements";
  }
  return "threads never pay";
}

std::vector<std::string> usable_gpus(const Machine& machine) {
  std::vector<std::string> devices;
  for (const GpuInfo& gpu : machine.gpus) {
    if (gpu.unusable.empty()) devices.push_back("gpu:" + std::to_string(gpu.index));
  }
  return devices;
}

}  // namespace tftune
