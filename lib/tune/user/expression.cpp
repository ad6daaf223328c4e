#include "tune/user/expression.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/fail.hpp"
#include "tune/search/lattice.hpp"

namespace tftune {
namespace {

using Term = Expression::Node;
using TermValue = Expression::Value;
using TermVariables = Expression::Variables;

double as_number(const TermValue& value) {
  return std::holds_alternative<double>(value) ? std::get<double>(value) : NAN;
}

bool is_true(const TermValue& value) { return std::abs(as_number(value)) > 0; }

TermValue truth(bool holds) { return holds ? 1.0 : 0.0; }

/// A spec's fractions and truth values are held as text.
TermValue term_value(const Config::mapped_type& value) {
  if (const auto number = number_in(value)) return *number;
  const auto& text = std::get<std::string>(value);
  return text == "true" || text == "false" ? truth(text == "true") : TermValue(text);
}

TermValue combine(std::string_view sign, const TermValue& left, const TermValue& right) {
  if (sign == "or" || sign == "||") return truth(is_true(left) || is_true(right));
  if (sign == "and" || sign == "&&") return truth(is_true(left) && is_true(right));
  if (sign == "==" || sign == "!=") return truth((left == right) == (sign == "=="));
  const double one = as_number(left);
  const double other = as_number(right);
  if (sign[0] == '<' || sign[0] == '>')
    return truth((sign[0] == '<' ? one < other : one > other) || (sign.size() == 2 && one == other));
  if (sign == "+" || sign == "-") return sign == "+" ? one + other : one - other;
  if (sign == "*") return one * other;
  if (sign == "**") return one == 0 && other < 0 ? NAN : std::pow(one, other);
  if (sign == "min" || sign == "max")
    return std::isnan(other) || (sign == "min" ? other < one : other > one) ? other : one;
  const double quotient = other == 0 ? NAN : one / other;
  return sign == "/" ? quotient : sign == "//" ? std::floor(quotient) : one - other * std::floor(quotient);
}

Term joined(std::string_view sign, Term left, Term right) {
  return [sign, left = std::move(left), right = std::move(right)](const TermVariables& variables) {
    return combine(sign, left(variables), right(variables));
  };
}

Term constant_term(TermValue value) {
  return [value = std::move(value)](const TermVariables& /*variables*/) { return value; };
}

class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, std::set<std::string>& names) : rest_(trim(text)), names_(names) {}

  Term whole() {
    Term term = either();
    if (!rest_.empty()) expected("an operator");
    return term;
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    reject("expected {} at {}", what, rest_.empty() ? "the end" : fmt::format("'{}'", rest_));
  }

  std::string_view advance(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_ = trim(rest_.substr(length));
    return taken;
  }

  /// The first of these that comes next; empty if none does.
  std::string_view take(std::initializer_list<std::string_view> signs) {
    for (const std::string_view sign : signs) {
      if (!rest_.starts_with(sign) || name_length(rest_) > sign.size()) continue;
      advance(sign.size());
      return sign;
    }
    return {};
  }

  Term series(std::initializer_list<std::string_view> signs, Term (ExpressionParser::*operand)()) {
    Term term = (this->*operand)();
    for (auto sign = take(signs); !sign.empty(); sign = take(signs))
      term = joined(sign, std::move(term), (this->*operand)());
    return term;
  }

  Term either() { return series({"or", "||"}, &ExpressionParser::both); }
  Term both() { return series({"and", "&&"}, &ExpressionParser::negation); }
  Term sum() { return series({"+", "-"}, &ExpressionParser::product); }
  Term product() { return series({"*", "//", "/", "%"}, &ExpressionParser::power); }

  /// "-2 ** 2" is -4, and "2 ** 3 ** 2" is 512.
  Term power() {
    if (!take({"-"}).empty()) return joined("-", constant_term(0.0), power());
    Term base = atom();
    return take({"**"}).empty() ? base : joined("**", std::move(base), power());
  }

  /// What stands between brackets, with commas.
  std::vector<Term> list() {
    const std::string_view opening = take({"(", "[", "{"});
    if (opening.empty()) expected("a list, such as [1, 2],");
    const std::string_view closing = opening == "(" ? ")" : opening == "[" ? "]" : "}";
    std::vector<Term> terms;
    while (take({closing}).empty()) {
      terms.push_back(either());
      if (take({","}).empty() && !rest_.starts_with(closing)) expected(fmt::format("',' or '{}'", closing));
    }
    return terms;
  }

  Term among(Term needle) {
    return [needle = std::move(needle), terms = list()](const TermVariables& variables) {
      const TermValue value = needle(variables);
      return truth(std::ranges::any_of(terms, [&](const Term& term) { return term(variables) == value; }));
    };
  }

  Term extreme(const std::string& function) {
    if (function != "min" && function != "max") reject("there is no function '{}'; there are min and max", function);
    std::vector<Term> terms = list();
    if (terms.size() < 2) reject("{} takes two or more values", function);
    Term term = std::move(terms.front());
    for (Term& next : std::span(terms).subspan(1))
      term = joined(function == "min" ? "min" : "max", std::move(term), std::move(next));
    return term;
  }

  Term negation() { return take({"not"}).empty() ? comparison() : negated(negation()); }

  static Term negated(Term term) {
    return [term = std::move(term)](const TermVariables& variables) { return truth(!is_true(term(variables))); };
  }

  /// "a < b < c" is "a < b and b < c".
  Term comparison() {
    Term first = sum();
    if (!take({"in"}).empty()) return among(std::move(first));
    if (!take({"not"}).empty()) {
      if (take({"in"}).empty()) expected("'in'");
      return negated(among(std::move(first)));
    }
    std::vector<std::pair<std::string_view, Term>> links;
    for (std::string_view sign; !(sign = take({"==", "!=", "<=", ">=", "<", ">"})).empty();)
      links.emplace_back(sign, sum());
    if (links.empty()) return first;
    return [first = std::move(first), links = std::move(links)](const TermVariables& variables) {
      TermValue left = first(variables);
      for (const auto& [sign, term] : links) {
        TermValue right = term(variables);
        if (!is_true(combine(sign, left, right))) return truth(false);
        left = std::move(right);
      }
      return truth(true);
    };
  }

  Term atom() {
    if (!take({"!"}).empty()) return negated(power());
    if (!take({"("}).empty()) {
      Term inner = either();
      if (take({")"}).empty()) expected("')'");
      return inner;
    }
    if (rest_.starts_with('\'') || rest_.starts_with('"')) {
      const size_t end = rest_.find(rest_[0], 1);
      if (end == std::string_view::npos) expected("text with a closing quote");
      return constant_term(term_value(std::string(advance(end + 1).substr(1, end - 1))));
    }
    if (const size_t length = name_length(rest_); length > 0) {
      const std::string name(advance(length));
      if (const std::string word = lower_case(name); word == "true" || word == "false")
        return constant_term(term_value(word));
      if (rest_.starts_with('(')) return extreme(name);
      names_.insert(name);
      return [name](const TermVariables& variables) { return term_value(variables(name)); };
    }
    double number = 0;
    const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (status != std::errc()) expected("a name, a number or '('");
    advance(end - rest_.data());
    return constant_term(number);
  }

  std::string_view rest_;
  std::set<std::string>& names_;
};

}  // namespace

size_t name_length(std::string_view text) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto in_name = [&](char letter) {
    return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  };
  return text.empty() || is_digit(text[0]) ? 0 : std::ranges::find_if_not(text, in_name) - text.begin();
}

Expression::Expression(std::string_view text) {
  if (text.size() > longest_expression) reject("it is longer than the limit of {} characters", longest_expression);
  root_ = ExpressionParser(text, names_).whole();
}

bool Expression::holds(const Variables& variables) const { return is_true(root_(variables)); }

double Expression::number(const Variables& variables) const { return as_number(root_(variables)); }

}  // namespace tftune
