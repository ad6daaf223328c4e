// A spec is a JSON file that describes a user's program as a kernel: its knobs, and the commands that build, run and
// check it. docs/reference/own-kernels.md specifies it.
#pragma once

#include "base/json.hpp"
#include "tftune/user_kernel.hpp"
#include "tune/measure/command.hpp"
#include "tune/measure/trial.hpp"
#include "tune/user/expression.hpp"

namespace tftune {

/// A program and its arguments, with placeholders.
using CommandPattern = std::vector<std::string>;

struct ProgramSpec {
  /// Throws, naming the key, for anything that is not sound.
  explicit ProgramSpec(const std::string& text);

  /// Throws if a command or a constraint uses a name that is neither a knob nor a dimension of this shape.
  void check_names(const Shape& shape) const;

  /// Whether each build goes to a folder of its own, and so outlasts the next.
  bool builds_apart() const;

  /// The command for one config. `folder` is what {dir} stands for. An argument that placeholders leave empty is
  /// left out.
  std::vector<std::string> expand(const CommandPattern& pattern, const Problem& problem, const Config& config,
                                  const std::string& folder) const;

  /// The same for the variables. The build gets none that is only for the program.
  Environment environment(const Problem& problem, const Config& config, const std::string& folder,
                          bool for_build) const;

  /// What `flops` and `bytes` come to for a shape; 0 for one that is not given. Throws unless they are positive.
  Work work(const Shape& shape) const;

  UserKernel kernel;  ///< With the constraints; its revision is left at 0.
  std::vector<Shape> shapes;
  std::vector<std::string> sources;
  CommandPattern build, run, check;
  int illegal_exit_code = 77;
  std::optional<double> timeout_seconds;

 private:
  struct Variable {
    std::string name, value;
    bool reaches_build;
  };

  void read_variables(const Json& spelled, const std::string& key);
  std::string expand(const std::string& argument, const Problem& problem, const Config& config,
                     const std::string& folder) const;

  std::vector<Expression> constraints_;
  std::optional<Expression> flops_, bytes_;
  std::vector<Variable> variables_;
  /// A config holds the knob value 2.0 as 2. A command gets it as the spec spells it.
  std::map<Config::value_type, std::string> spellings_;
};

}  // namespace tftune
