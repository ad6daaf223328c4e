// The constraints and counts of a spec: arithmetic and comparisons over knobs and dimensions, with Python's rules.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <variant>

#include "tftune/problem.hpp"

namespace tftune {

constexpr size_t longest_expression = 500;

class Expression {
 public:
  using Value = std::variant<double, std::string>;
  using Variables = std::function<Config::mapped_type(const std::string& name)>;
  using Node = std::function<Value(const Variables&)>;

  /// Throws, with the place, for a syntax error. `&&`, `||` and `!` may stand for `and`, `or` and `not`.
  explicit Expression(std::string_view text);

  const std::set<std::string>& names() const { return names_; }

  /// Arithmetic on text, and division by zero, give a value that makes every comparison but != false.
  bool holds(const Variables& variables) const;

  /// NaN in those cases, and for text.
  double number(const Variables& variables) const;

 private:
  std::set<std::string> names_;
  Node root_;
};

/// How many characters at the start of the text make a name, as in C.
size_t name_length(std::string_view text);

}  // namespace tftune
