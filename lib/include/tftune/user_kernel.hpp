// A kernel of the user's own, as the profile knows it. Looking its config up needs tftune::runtime only; tune.hpp
// finds the configs.
#pragma once

#include "tftune/context.hpp"

#pragma GCC visibility push(default)
namespace tftune {

struct UserKernel {
  /// Letters, digits, '_', '-' and '.', in any case. Profiles hold it as "user:NAME", apart from every built-in op.
  std::string name;

  /// The values that each knob may take. A look-up may leave this empty, and then takes an entry's config as it is.
  std::map<std::string, std::vector<Config::mapped_type>> knobs{};

  /// What runs untuned, and what a winner must beat. A knob that it lacks takes its first value. If that breaks the
  /// constraint, a legal config is used instead, the same one each time.
  Config defaults{};

  /// Whether a config can run a shape. It is called very often, so it should run no kernel.
  std::function<bool(const Config&, const Shape&)> constraint{};

  /// Raise it when the kernel changes: entries of another revision are then stale. With 0, no entry is stale.
  int revision = 0;

  /// What sets a problem apart besides its sizes, such as data types. An entry serves only the same attributes.
  std::map<std::string, std::string> attributes{};
};

/// The shape's own entry in the context's profile, else the nearest legal one, else the default, as for a built-in op.
/// The names of dimensions are in lower case. `device` is "cpu", "gpu", "gpu:N" or "cuda:N". Safe to call from many
/// threads if the constraint is; keep the result rather than asking before every call.
Choice look_up(const Context& context, const UserKernel& kernel, const Shape& shape = {},
               const std::string& device = "cpu");

}  // namespace tftune
#pragma GCC visibility pop
