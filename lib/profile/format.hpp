// The JSON form of a profile's parts; profiles/profile.schema.json describes it.
#pragma once

#include "core/json.hpp"
#include "profile/profile.hpp"

namespace tftune {

Json hardware_json(const Hardware& hardware);
Json entry_json(const Entry& entry);
Hardware hardware_from(const Json& json);
Entry entry_from(const Json& json);

}  // namespace tftune
