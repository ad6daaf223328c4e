#include <array>

#include "tune/search/tunable.hpp"

namespace tftune {

#define TFTUNE_OP(name) const Tunable& name##_tunable();
#include "ops/list.hpp"
#undef TFTUNE_OP

std::span<const Tunable* const> all_tunables() {
  static const std::array tunables{
#define TFTUNE_OP(name) &name##_tunable(),
#include "ops/list.hpp"
#undef TFTUNE_OP
  };
  return tunables;
}

}  // namespace tftune
