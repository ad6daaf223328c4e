// The output of `tftune profile diff`.
#pragma once

#include "profile/difference.hpp"

namespace tftune::app {

std::string difference_text(const ProfileDifference& difference);
Json difference_json(const ProfileDifference& difference);

}  // namespace tftune::app
