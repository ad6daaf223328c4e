#include "tune/user/spec.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/shuffled_points.hpp"
#include "problem/json.hpp"
#include "problem/text.hpp"

namespace tftune {
namespace {

constexpr std::array spec_keys{
    "name",  "knobs", "default", "constraints", "shapes", "sources",           "build",           "run",
    "check", "env",   "run_env", "flops",       "bytes",  "illegal_exit_code", "timeout_seconds", "description"};

/// The variables of thread pools and allocators start like this. They act when a program runs.
constexpr std::array run_time_prefixes{"OMP_",
                                       "GOMP_",
                                       "KMP_",
                                       "MKL_NUM_THREADS",
                                       "OPENBLAS_NUM_THREADS",
                                       "BLIS_NUM_THREADS",
                                       "RAYON_NUM_THREADS",
                                       "GOMAXPROCS",
                                       "GOGC",
                                       "MALLOC_",
                                       "GLIBC_TUNABLES"};

/// Each is tested for every config that the search considers.
constexpr size_t most_constraints = 100;

/// Without its nulls, and with its keys in lower case.
Json with_plain_keys(const Json& object) {
  if (!object.is_object()) reject("expected an object; got {}", dump(object).substr(0, 60));
  Json plain = Json::object();
  for (const auto& [key, value] : object.items()) {
    const std::string name = lower_case(trim(key));
    if (plain.contains(name)) reject("'{}' is given twice", name);
    if (!value.is_null()) plain[name] = value;
  }
  return plain;
}

/// A config holds whole numbers and text, so a fraction or a truth value becomes its spelling.
Config::mapped_type knob_value_from(const Json& value) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (text.find('\0') != std::string::npos)
      reject("no command can be given the NUL in {}", dump(value).substr(0, 60));
    return text;
  }
  if (!value.is_number() && !value.is_boolean()) reject("expected a number or text; got {}", dump(value).substr(0, 60));
  const bool whole = value.is_number() && std::abs(value.get<double>()) < 0x1p63 && value == value.get<int64_t>();
  return whole ? Config::mapped_type(value.get<int64_t>()) : dump(value);
}

std::vector<std::string> texts_at(const Json& json, const std::string& key) {
  std::vector<std::string> texts;
  for (const Json& value : json.contains(key) ? array_at(json, key) : Json::array())
    texts.push_back(to_string(in_context(key, [&] { return knob_value_from(value); })));
  return texts;
}

CommandPattern command_at(const Json& json, const std::string& key) {
  if (json.contains(key) && json[key].is_string())
    reject(R"('{}' must be a list of arguments, such as ["cc", "-O2"]: no shell splits it)", key);
  CommandPattern command = texts_at(json, key);
  if (!command.empty() && command[0].empty()) reject("'{}' names no program", key);
  return command;
}

/// Replaces each {NAME}. {{NAME}} stands for {NAME}, and any other brace for itself.
std::string fill_in(std::string_view argument, const std::function<std::string(const std::string&)>& value_of) {
  std::string filled;
  while (!argument.empty()) {
    const size_t braces = argument.starts_with("{{") ? 2 : argument.starts_with('{') ? 1 : 0;
    const size_t length = braces > 0 ? name_length(argument.substr(braces)) : 0;
    if (length == 0 || !argument.substr(braces + length).starts_with(std::string(braces, '}'))) {
      filled += argument[0];
      argument.remove_prefix(1);
      continue;
    }
    const std::string name(argument.substr(braces, length));
    filled += braces == 2 ? "{" + name + "}" : value_of(name);
    argument.remove_prefix(length + 2 * braces);
  }
  return filled;
}

std::vector<std::string> placeholders_in(const CommandPattern& command) {
  std::vector<std::string> names;
  for (const std::string& argument : command)
    fill_in(argument, [&](const std::string& name) { return names.emplace_back(name); });
  return names;
}

/// A knob, else a dimension in any case; nothing for another name.
std::optional<Config::mapped_type> knob_or_dimension(const std::string& name, const Config& config,
                                                     const Shape& shape) {
  if (const auto knob = config.find(name); knob != config.end()) return knob->second;
  const auto dimension = shape.find(lower_case(name));
  if (dimension == shape.end()) return std::nullopt;
  const std::vector<int64_t>& extents = dimension->second;
  return extents.size() == 1 ? Config::mapped_type(extents[0]) : fmt::format("{}", fmt::join(extents, "x"));
}

/// {"from": 16, "to": 64, "step": 16} is 16, 32, 48 and 64. With "times": 2 in place of the step, it is 16, 32 and 64.
std::vector<Config::mapped_type> range_from(const Json& range) {
  for (const auto& member : range.items()) index_among({"from", "to", "step", "times"}, member.key(), "a range's key");
  const bool multiplies = range.contains("times");
  if (multiplies && range.contains("step")) reject("a range has a 'step' or 'times', not both");
  const int64_t from = integer_at(range, "from", multiplies ? 1 : -max_elements, max_elements);
  const int64_t to = integer_at(range, "to", from, max_elements);
  const int64_t factor = multiplies ? integer_at(range, "times", 2, kibi) : 1;
  const int64_t step = multiplies ? 0 : range.contains("step") ? integer_at(range, "step", 1, max_elements) : 1;
  std::vector<Config::mapped_type> values;
  for (int64_t value = from; value <= to; value = value * factor + step) {
    if (values.size() == most_knob_values) reject("the range is past the limit of {} values", most_knob_values);
    values.emplace_back(value);
  }
  return values;
}

std::optional<Expression> expression_at(const Json& json, const std::string& key) {
  if (!json.contains(key)) return std::nullopt;
  return in_context(key, [&] { return Expression(to_string(knob_value_from(json[key]))); });
}

void read_knobs(const Json& json, UserKernel& kernel) {
  for (const auto& [name, values] : object_at(json, "knobs").items()) {
    if (name.empty() || name_length(name) != name.size() || name == "dir")
      reject("a knob's name is made of letters, digits and '_', and is not 'dir'; got '{}'", name);
    auto& known = kernel.knobs[name];
    if (values.is_object()) {
      known = in_context("knob " + name, [&range = values] { return range_from(with_plain_keys(range)); });
      continue;
    }
    for (const Json& value : array_at(json["knobs"], name))
      known.push_back(in_context("knob " + name, [&value] { return knob_value_from(value); }));
  }
  if (kernel.knobs.empty()) reject("'knobs' is empty");
  if (!json.contains("default")) return;
  for (const auto& member : object_at(json, "default").items())
    kernel.defaults[member.key()] = in_context("default", [&] { return knob_value_from(member.value()); });
}

}  // namespace

ProgramSpec::ProgramSpec(const std::string& text) {
  const Json spec = with_plain_keys(parse_json(text));
  const Json spelled = with_plain_keys(parse_json_as_spelled(text));
  for (const auto& member : spec.items()) {
    if (std::ranges::count(spec_keys, member.key()) == 0)
      reject("a spec has no key '{}'; it has {}", member.key(), fmt::join(spec_keys, ", "));
  }
  kernel.name = trim(text_at(spec, "name"));
  read_knobs(spec, kernel);
  for (const auto& [name, values] : kernel.knobs) {
    if (spelled["knobs"][name].is_object()) continue;
    const std::vector<std::string> texts = texts_at(spelled["knobs"], name);
    for (size_t index = 0; index < values.size(); ++index) spellings_[{name, values[index]}] = texts[index];
  }
  for (const Json& shape : spec.contains("shapes") ? array_at(spec, "shapes") : Json::array())
    shapes.push_back(in_context("shapes", [&] { return shape_from(with_plain_keys(shape)); }));
  sources = texts_at(spec, "sources");
  build = command_at(spelled, "build");
  run = command_at(spelled, "run");
  check = command_at(spelled, "check");
  if (run.empty()) reject("'run' is missing or empty");
  read_variables(spelled, "env");
  read_variables(spelled, "run_env");
  flops_ = expression_at(spec, "flops");
  bytes_ = expression_at(spec, "bytes");
  if (spec.contains("illegal_exit_code"))
    illegal_exit_code = static_cast<int>(integer_at(spec, "illegal_exit_code", 1, 255));
  if (spec.contains("timeout_seconds")) timeout_seconds = number_at(spec, "timeout_seconds");
  if (timeout_seconds && *timeout_seconds <= 0) reject("'timeout_seconds' must be above 0; got {}", *timeout_seconds);

  const std::vector<std::string> constraints = texts_at(spec, "constraints");
  if (constraints.size() > most_constraints) reject("the constraints are past the limit of {}", most_constraints);
  for (const std::string& constraint : constraints) {
    constraints_.push_back(
        in_context(fmt::format("constraint {}", constraints_.size() + 1), [&] { return Expression(constraint); }));
  }
  kernel.constraint = [expressions = constraints_](const Config& config, const Shape& shape) {
    const auto value_of = [&](const std::string& name) { return knob_or_dimension(name, config, shape).value_or(""); };
    return std::ranges::all_of(expressions, [&](const Expression& expression) { return expression.holds(value_of); });
  };
}

void ProgramSpec::read_variables(const Json& spelled, const std::string& key) {
  if (!spelled.contains(key)) return;
  for (const auto& variable : object_at(spelled, key).items()) {
    const std::string& name = variable.key();
    if (name.empty() || name_length(name) != name.size())
      reject("{}: a variable's name is made of letters, digits and '_'; got '{}'", key, name);
    const bool for_run_time =
        std::ranges::any_of(run_time_prefixes, [&](const char* start) { return name.starts_with(start); }) &&
        std::ranges::none_of(build,
                             [&](const std::string& argument) { return argument.find(name) != std::string::npos; });
    variables_.push_back({name, to_string(in_context(key, [&] { return knob_value_from(variable.value()); })),
                          key == "env" && !for_run_time});
  }
}

void ProgramSpec::check_names(const Shape& shape) const {
  Config knobs;
  for (const auto& knob : kernel.knobs) {
    if (shape.contains(knob.first)) reject("'{}' is both a knob and a dimension", knob.first);
    knobs[knob.first];
  }
  for (const Expression& constraint : constraints_) {
    for (const std::string& name : constraint.names()) {
      if (!knob_or_dimension(name, knobs, shape)) reject("a constraint uses '{}', which is no knob or dimension", name);
    }
  }
  CommandPattern values(variables_.size());
  std::ranges::transform(variables_, values.begin(), &Variable::value);
  for (const CommandPattern* command : {&build, &run, &check, &std::as_const(values)}) {
    for (const std::string& name : placeholders_in(*command)) {
      if (name != "dir" && name != "threads" && !knob_or_dimension(name, knobs, shape))
        reject("{{{0}}} is no knob or dimension; write {{{{{0}}}}} for the text itself", name);
    }
  }
}

bool ProgramSpec::builds_apart() const {
  return build.empty() || std::ranges::count(placeholders_in(build), "dir") > 0;
}

Environment ProgramSpec::environment(const Problem& problem, const Config& config, const std::string& folder,
                                     bool for_build) const {
  Environment environment;
  for (const auto& [name, value, reaches_build] : variables_) {
    if (reaches_build || !for_build) environment[name] = expand(value, problem, config, folder);
  }
  return environment;
}

Work ProgramSpec::work(const Shape& shape) const {
  const auto count = [&](const std::optional<Expression>& expression, const char* key) {
    if (!expression) return 0.0;
    const double value = expression->number([&](const std::string& name) {
      const auto extent = knob_or_dimension(name, {}, shape);
      if (!extent)
        reject("'{}' uses '{}', which is no dimension; the work must be the same for every config", key, name);
      return *extent;
    });
    if (!(value >= 1) || std::isinf(value)) reject("'{}' must come to 1 or more; got {}", key, value);
    return value;
  };
  return {.bytes = count(bytes_, "bytes"), .flops = count(flops_, "flops")};
}

std::string ProgramSpec::expand(const std::string& argument, const Problem& problem, const Config& config,
                                const std::string& folder) const {
  return fill_in(argument, [&](const std::string& name) {
    if (name == "dir") return folder;
    const auto value = knob_or_dimension(name, config, problem.shape).value_or(problem.threads);
    const auto spelling = spellings_.find({name, value});
    return spelling != spellings_.end() ? spelling->second : to_string(value);
  });
}

std::vector<std::string> ProgramSpec::expand(const CommandPattern& pattern, const Problem& problem,
                                             const Config& config, const std::string& folder) const {
  std::vector<std::string> command;
  for (const std::string& argument : pattern) {
    std::string filled = expand(argument, problem, config, folder);
    if (!filled.empty() || argument.empty()) command.push_back(std::move(filled));
  }
  if (command.empty() && !pattern.empty()) reject("every word of the command is empty");
  return command;
}

}  // namespace tftune
