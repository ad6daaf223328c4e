// Users' own kernels, through the public interface alone.
#include <cmath>
#include <random>
#include <set>
#include <thread>

#include "problem/json.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tftune/tune.hpp"

namespace tftune::test {
namespace {

std::vector<Config::mapped_type> counting(int64_t count) {
  std::vector<Config::mapped_type> values;
  for (int64_t value = 0; value < count; ++value) values.emplace_back(value);
  return values;
}

double knob(const Config& config, const std::string& name) { return std::get<int64_t>(config.at(name)); }

Config at(int64_t x, int64_t y) { return {{"x", x}, {"y", y}}; }

UserKernel square(int64_t side) { return {.name = "Square", .knobs = {{"x", counting(side)}, {"y", counting(side)}}}; }

double valley(const Config& config) {
  return 100 + 10 * std::abs(knob(config, "x") - 3) + 10 * std::abs(knob(config, "y") - 2);
}

std::vector<Config> order_of(const TuneReport& report) {
  std::vector<Config> configs;
  for (const Evaluation& evaluation : report.history) configs.push_back(evaluation.config);
  return configs;
}

}  // namespace

TEST_SUITE("user_kernel") {
  TEST_CASE("a budget that just allows it tries each legal config once, and one less does not claim to") {
    UserKernel kernel = square(6);
    kernel.constraint = [](const Config& config, const Shape&) { return knob(config, "x") > knob(config, "y"); };
    std::multiset<Config> calls;
    const auto measure = [&](const Config& config) { return valley(*calls.insert(config)); };
    std::multiset<Config> heard;
    const auto hear = [&](const Evaluation& tried) { heard.insert(tried.config); };
    const TuneReport report = tune(kernel, {.measure = measure, .max_evaluations = 15, .on_evaluation = hear});
    CHECK(heard == calls);
    CHECK(report.default_cost == valley(report.history.front().config));
    CHECK(report.exhaustive);
    CHECK(report.best == at(3, 2));
    CHECK(calls.size() == 15);
    for (const Config& config : calls) CHECK((calls.count(config) == 1 && kernel.constraint(config, {})));
    CHECK_FALSE(tune(kernel, {.measure = measure, .max_evaluations = 14}).exhaustive);
  }

  TEST_CASE("no budget is overrun, with or without noise, and a seed repeats its search") {
    for (const int64_t budget : {1, 2, 7, 13, 30, 64, 70}) {
      for (const double noise : {0.0, 0.05}) {
        std::mt19937_64 random(1);
        int64_t calls = 0;
        const auto measure = [&](const Config& config) {
          ++calls;
          return valley(config) * (1 + noise * std::normal_distribution()(random));
        };
        tune(square(8), {.measure = measure, .max_evaluations = budget});
        CHECK(calls <= budget);
      }
    }
    const auto searched = [](uint64_t seed) {
      return order_of(tune(square(20), {.measure = valley, .max_evaluations = 30, .seed = seed}));
    };
    CHECK(searched(1) == searched(1));
    CHECK(searched(1) != searched(2));
  }

  TEST_CASE("a space of 10^9 configs with a constraint and a failing region is searched without being listed") {
    UserKernel kernel{.name = "huge"};
    for (const char name : std::string("abcdefghi")) kernel.knobs[{name}] = counting(10);
    int64_t asked = 0;
    kernel.constraint = [&](const Config& config, const Shape&) {
      ++asked;
      return knob(config, "a") + knob(config, "b") >= 6;
    };
    const auto measure = [](const Config& config) {
      if (knob(config, "c") > 7) throw std::runtime_error("too large");
      double cost = 100;
      for (const auto& named : config) cost += std::pow(knob(config, named.first) - (named.first[0] - 'a' + 3) % 8, 2);
      return cost;
    };
    CHECK(tune(kernel, {.measure = measure, .max_evaluations = 150}).cost <= 103);
    CHECK(asked < 100000);
  }

  TEST_CASE("a constraint that ties knobs together leaves no legal config out") {
    UserKernel kernel = square(200);
    kernel.constraint = [](const Config& config, const Shape&) { return knob(config, "x") * knob(config, "y") == 36; };
    const TuneReport report = tune(kernel, {.measure = valley});
    CHECK(report.exhaustive);
    CHECK(report.history.size() == 9);
  }

  TEST_CASE("failing, wrong and non-finite configs cost only themselves, even the default") {
    const auto measure = [](const Config& config) {
      if (config == at(0, 0)) throw std::runtime_error("does not compile");
      return config == at(1, 1) ? NAN : valley(config);
    };
    const auto check = [](const Config& config) { return config != at(3, 2); };
    const TuneReport report = tune(square(4), {.measure = measure, .check = check});
    CHECK(report.cost == 110);
    std::map<Config, Fault> faults;
    for (const Evaluation& one : report.history) {
      if (one.fault != Fault::none) faults[one.config] = one.fault;
    }
    CHECK(faults ==
          std::map<Config, Fault>{{at(0, 0), Fault::run}, {at(1, 1), Fault::run}, {at(3, 2), Fault::wrong_result}});

    const Json results = parse_json(to_t4(report))["results"];
    REQUIRE(results.size() == 16);
    CHECK(results[0]["invalidity"] == "runtime");
    CHECK(results[0]["correctness"] == 0);
    for (const Json& result : results) {
      if (result["invalidity"] == "correct")
        CHECK(result["measurements"][0]["value"] == valley(config_from(result["configuration"])));
    }
    CHECK_REJECTS(tune(square(4), {.measure = measure, .check = [](const Config&) { return false; }}),
                  "no config works, of 16 tried; x=0,y=0: does not compile");
  }

  TEST_CASE("one lucky sample does not win, ties keep the default, and a real gain shows through noise") {
    int found = 0;
    for (uint64_t seed = 0; seed < 20; ++seed) {
      std::mt19937_64 random(seed);
      const auto noise = [&] { return std::exp(0.02 * std::normal_distribution()(random)); };
      bool first = true;
      const auto flat = [&](const Config& config) {
        return config == at(1, 1) ? (std::exchange(first, false) ? 10 : 130) : 100 * noise();
      };
      CHECK(tune(square(3), {.measure = flat, .seed = seed}).best == at(0, 0));
      const auto noisy = [&](const Config& config) { return valley(config) * noise() * noise() * noise() * noise(); };
      found += tune(square(12), {.measure = noisy, .max_evaluations = 60, .seed = seed}).best == at(3, 2) ? 1 : 0;
    }
    CHECK(found >= 17);
  }

  TEST_CASE("costs may be zero or negative") {
    const Folder folder;
    std::mt19937_64 random(1);
    for (const double noise : {0.0, 0.1}) {
      const auto measure = [&](const Config& config) {
        return valley(config) - 120 + noise * std::normal_distribution()(random);
      };
      const TuneReport report = tune(square(5), {.measure = measure, .output = folder.path() / "profile.json"});
      CHECK(report.best == at(3, 2));
      CHECK(report.cost == doctest::Approx(-20).epsilon(0.02));
    }
  }

  TEST_CASE("the result is stored, looked up by the nearest legal shape, and starts the next search") {
    const Folder folder;
    const auto profile = folder.path() / "profile.json";
    UserKernel kernel{.name = "Mine", .knobs = {{"threads", {32, 256, 1024}}, {"MODE", {0, "Auto"}}}, .revision = 1};
    kernel.constraint = [](const Config& config, const Shape& shape) {
      return knob(config, "threads") <= shape.at("n")[0];
    };
    const Config winner{{"threads", 1024}, {"MODE", "Auto"}};
    TuneRequest request{.shape = {{"n", {2048}}}, .output = profile};
    request.measure = [&](const Config& config) { return config == winner ? 1 : 2; };
    tune(kernel, request);

    const Context context({.profile = profile, .strict = true});
    const auto chosen = [&](int64_t n) { return look_up(context, kernel, {{"n", {n}}}); };
    CHECK((chosen(2048).config == winner && chosen(2048).source == Source::exact));
    CHECK((chosen(4096).config == winner && chosen(4096).source == Source::nearest));
    CHECK(chosen(4200).source == Source::built_in);
    CHECK(chosen(1000).config == Config{{"threads", 32}, {"MODE", 0}});
    CHECK(look_up(context, {.name = "mine"}, request.shape).config == winner);
    CHECK(look_up(context, {.name = "other"}, request.shape).config.empty());
    CHECK_REJECTS(chosen(8), "no config that keeps the constraint");
    CHECK_HAS(file_text(profile), "\"unchecked\": true");
    kernel.revision = 2;
    CHECK(chosen(2048).stale == Staleness::revision);

    request.shape = {{"n", {4096}}};
    request.max_evaluations = 2;
    CHECK(tune(kernel, request).best == winner);
    request.max_evaluations = 1;
    CHECK(tune(kernel, request).best == winner);  // A search too short to reach the stored config does not lose it.
  }

  TEST_CASE("with run, tftune times the kernel, within a count or a time") {
    const auto run = [](const Config& config) {
      if (knob(config, "x") != 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    const TuneReport report = tune(square(2), {.run = run});
    CHECK((report.timed && report.exhaustive && knob(report.best, "x") == 1));
    CHECK(tune(square(9), {.run = run, .max_evaluations = 4}).history.size() == 4);
    CHECK(tune(square(1000), {.run = run, .budget_seconds = 0.05}).history.size() < 100);
    const auto slow = [&](const Config& config) { return run(at(0, 0)), valley(config); };
    CHECK(tune(square(1000), {.measure = slow, .budget_seconds = 0.05}).history.size() < 100);
  }

  TEST_CASE("a cancelled search stores nothing, and a bad request runs nothing") {
    const Folder folder;
    int calls = 0;
    const auto measure = [&](const Config& config) { return ++calls == 5 ? throw Cancelled() : valley(config); };
    CHECK_THROWS_AS(tune(square(4), {.measure = measure, .output = folder.path() / "profile.json"}), Cancelled);
    CHECK(std::filesystem::is_empty(folder.path()));
    CHECK_REJECTS(tune(square(4), {}), "exactly one of measure and run");
    CHECK_REJECTS(tune(square(0), {.measure = measure}), "knob 'x' must have 1 to 65535 values");
    CHECK_REJECTS(tune({.name = "a b"}, {.measure = measure}), "a kernel's name");
    CHECK_REJECTS(tune({.name = "a", .knobs = {{"x", {1}}}, .defaults = {{"x", 2}}}, {.measure = measure}),
                  "the default x must be one of 1");
    CHECK_REJECTS(tune(square(4), {.shape = {{"n", {0}}}, .measure = measure}), "n must be at least 1");
    CHECK_REJECTS(tune(square(4), {.measure = measure, .output = folder.write("notes", "mine")}), "left as it is");
    CHECK(calls == 5);
  }
}

}  // namespace tftune::test
