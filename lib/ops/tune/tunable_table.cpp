#include "ops/list.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {

#define TFTUNE_DECLARE_TUNABLE(name) const Tunable& name##_tunable();
#define TFTUNE_TUNABLE_ADDRESS(name) &name##_tunable(),
TFTUNE_FOR_EACH_OP(TFTUNE_DECLARE_TUNABLE)

std::span<const Tunable* const> all_tunables() {
  static const Tunable* const tunables[] = {TFTUNE_FOR_EACH_OP(TFTUNE_TUNABLE_ADDRESS)};
  return tunables;
}

}  // namespace tftune
