// What several ops' Op::describe have in common.
#pragma once

#include "core/op.hpp"

namespace tftune {

/// A line that names the least power of two of elements whose config has more than one thread.
std::string threads_pay_from(const std::function<Config(int64_t elements)>& config_at);

/// The names, such as "gpu:0", of the devices that tftune can run on.
std::vector<std::string> usable_gpus(const Machine& machine);

}  // namespace tftune
