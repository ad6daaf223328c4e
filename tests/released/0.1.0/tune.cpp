// A program written against tftune 0.1.0. It uses all of tune.hpp, and must build and pass unchanged with every later
// release.
//
// Each struct is filled both by name and by position, so that a field that moves is noticed.
#include "tftune/tune.hpp"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "tftune/error.hpp"

#define CHECK(...) require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

namespace fs = std::filesystem;
namespace tf = tftune;

void require(bool holds, const char* what, int line) {
  if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + what);
}

/// A temporary folder, which also stands in for the user's own settings and caches.
struct Scratch {
  Scratch() {
    std::string name = fs::temp_directory_path() / "tftune-released-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    folder = name;
    for (const char* variable : {"XDG_CONFIG_HOME", "XDG_CACHE_HOME"}) setenv(variable, name.c_str(), 1);
    for (const char* variable : {"TFTUNE_PROFILE", "TFTUNE_RECORD"}) unsetenv(variable);
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  fs::path folder;
};

int64_t tile_of(const tf::Config& config) { return std::get<int64_t>(config.at("tile")); }

double cost_of(const tf::Config& config) {
  return (std::get<std::string>(config.at("order")) == "rows" ? 1280.0 : 640.0) / static_cast<double>(tile_of(config));
}

/// For n = 96 the constraint leaves eight of its ten configs.
tf::UserKernel blur() {
  return {.name = "blur",
          .knobs = {{"tile", {4, 8, 16, 32, 64}}, {"order", {"rows", "columns"}}},
          .defaults = {{"tile", 8}},
          .constraint = [](const tf::Config& config,
                           const tf::Shape& shape) { return shape.at("n").at(0) % tile_of(config) == 0; },
          .revision = 3};
}

bool is_refused(const tf::TuneRequest& request) {
  try {
    tf::tune(blur(), request);
  } catch (const tf::Error& error) {
    return error.kind() == tf::ErrorKind::invalid_input;
  }
  return false;
}

void structs() {
  const std::set faults{tf::Fault::none, tf::Fault::illegal, tf::Fault::build,
                        tf::Fault::run,  tf::Fault::timeout, tf::Fault::wrong_result};
  CHECK(faults.size() == 6);
  const tf::Config config{{"tile", 4}};
  const tf::Evaluation placed{config, 2, tf::Fault::timeout, "why"};
  const tf::Evaluation named{.config = config, .cost = 2, .fault = tf::Fault::timeout, .reason = "why"};
  for (const tf::TuneReport& report :
       {tf::TuneReport{config, 1, 3, true, false, {placed}},
        {.best = config, .cost = 1, .default_cost = 3, .exhaustive = true, .timed = false, .history = {named}}}) {
    CHECK(report.best == config && report.cost == 1 && report.default_cost == 3 && report.exhaustive && !report.timed);
    const tf::Evaluation& tried = report.history.at(0);
    CHECK(tried.config == config && tried.cost == 2 && tried.fault == tf::Fault::timeout && tried.reason == "why");
    CHECK(tf::to_t4(report).find("\"timeout\"") != std::string::npos);
  }
}

void measured_search(const Scratch& scratch) {
  const tf::Shape shape{{"n", {96}}};
  const auto measure = [](const tf::Config& config) {
    if (tile_of(config) == 4) throw std::runtime_error("too small");
    return cost_of(config);
  };
  const auto check = [](const tf::Config& config) { return tile_of(config) != 32; };
  std::set<tf::Config> heard;
  const auto hear = [&](const tf::Evaluation& tried) { heard.insert(tried.config); };
  const tf::TuneRequest named{.shape = shape,
                              .measure = measure,
                              .run = {},
                              .check = check,
                              .max_evaluations = 100,
                              .budget_seconds = 600,
                              .seed = 7,
                              .output = scratch.folder / "named.json",
                              .device = "cpu",
                              .threads = 1,
                              .on_evaluation = hear};
  const tf::TuneRequest placed{shape, measure, {}, check, 100, 600, 7, scratch.folder / "placed.json", "cpu", 1, hear};
  for (const tf::TuneRequest& request : {named, placed}) {
    CHECK(request.max_evaluations == 100 && request.budget_seconds == 600 && request.seed == 7);
    heard.clear();
    const tf::TuneReport report = tf::tune(blur(), request);
    CHECK(report.best == tf::Config{{"tile", 16}, {"order", "columns"}} && report.cost == 40);
    CHECK(report.default_cost == 160 && report.exhaustive && !report.timed);
    CHECK(report.history.size() == 8 && heard.size() == 8);
    for (const tf::Evaluation& tried : report.history) {
      if (tile_of(tried.config) == 4) {
        CHECK(tried.fault == tf::Fault::run && tried.cost == 0 && !tried.reason.empty());
      } else if (tried.config == tf::Config{{"tile", 32}, {"order", "columns"}}) {
        CHECK(tried.fault == tf::Fault::wrong_result);
      } else if (tile_of(tried.config) != 32) {
        CHECK(tried.fault == tf::Fault::none && tried.cost == cost_of(tried.config));
      }
    }
    const std::string t4 = tf::to_t4(report);
    for (const char* word : {"\"schema_version\"", "\"configuration\"", "\"correct\"", "\"runtime\"", "\"cost\""}) {
      CHECK(t4.find(word) != std::string::npos);
    }

    const tf::Context context({.profile = request.output, .strict = true, .threads = 1});
    const tf::Choice stored = tf::look_up(context, blur(), shape);
    CHECK(stored.source == tf::Source::exact && stored.config == report.best);
  }
}

void limited_search() {
  tf::UserKernel wide{.name = "wide"};
  for (int64_t tile = 1; tile <= 500; ++tile) wide.knobs["tile"].emplace_back(tile);
  const auto search = [&] {
    std::vector<int64_t> tiles;
    const auto measure = [&](const tf::Config& config) {
      tiles.push_back(tile_of(config));
      return static_cast<double>(1 + std::abs(tiles.back() - 300));
    };
    CHECK(!tf::tune(wide, {.measure = measure, .max_evaluations = 30, .seed = 5}).exhaustive);
    return tiles;
  };
  const std::vector<int64_t> tiles = search();
  CHECK(!tiles.empty() && tiles.size() <= 30 && search() == tiles);
}

void timed_search() {
  std::set<int64_t> ran;
  const auto run = [&](const tf::Config& config) { ran.insert(tile_of(config)); };
  const tf::TuneReport report =
      tf::tune({.name = "timed", .knobs = {{"tile", {1, 2}}}}, {.run = run, .budget_seconds = 0.5});
  CHECK(report.timed && report.cost > 0 && report.default_cost > 0 && ran.contains(tile_of(report.best)));
}

void endings(const Scratch& scratch) {
  static_assert(std::is_base_of_v<std::exception, tf::Cancelled>);
  const tf::Shape shape{{"n", {96}}};
  const fs::path output = scratch.folder / "cancelled.json";
  bool cancelled = false;
  try {
    tf::tune(blur(),
             {.shape = shape, .measure = [](const tf::Config&) -> double { throw tf::Cancelled(); }, .output = output});
  } catch (const tf::Cancelled& stop) {
    cancelled = *stop.what() != '\0';
  }
  CHECK(cancelled && !fs::exists(output));
  CHECK(is_refused({.shape = shape}));
  CHECK(is_refused({.shape = shape, .measure = cost_of, .run = cost_of}));
  CHECK(is_refused({.shape = shape, .measure = cost_of, .check = [](const tf::Config&) { return false; }}));
}

}  // namespace

int main() {
  try {
    const Scratch scratch;
    structs();
    measured_search(scratch);
    limited_search();
    timed_search();
    endings(scratch);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tune.cpp failed: %s\n", error.what());
    return 1;
  }
}
