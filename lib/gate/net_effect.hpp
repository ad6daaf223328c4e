// Adds up the changes of a model's problems, each as often as the model runs it.
#pragma once

#include "gate/gate.hpp"

namespace tftune {

/// One for each group of subjects in which a config changed. It has a ratio and one block, or else a note. `findings`
/// are in the order of the subjects. It times the subjects that passed unmeasured, since their time counts too.
std::vector<Finding> net_effects(Pairing& pairing, const std::vector<Finding>& findings);

}  // namespace tftune
