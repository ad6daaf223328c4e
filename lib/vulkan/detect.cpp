#include "core/fail.hpp"
#include "tftune/machine.hpp"

namespace tftune {

std::vector<GpuInfo> detect_gpus() { fail(ErrorKind::unavailable, "this build has no Vulkan back end"); }

}  // namespace tftune
