// Which configs are proposed: alone, in batches, and with the histories of neighbouring problems.
#include "tune/search/proposer.hpp"

#include <cmath>
#include <set>

#include "support/common.hpp"

namespace tftune::test {
namespace {

Config triple(int64_t a, int64_t b, int64_t c) { return {{"a", a}, {"b", b}, {"c", c}}; }

int64_t value_of(const Config& config, const std::string& name) { return std::get<int64_t>(config.at(name)); }

/// Each knob counts from 0. A config with a = b = 1 is illegal.
SearchSpace cube(int64_t side) {
  std::vector<Config::mapped_type> values(side);
  for (int64_t value = 0; value < side; ++value) values[value] = value;
  return {.defaults = triple(0, 0, 0),
          .knobs = {{"a", values}, {"b", values}, {"c", values}},
          .seeds = {},
          .legal = [](const Config& config) { return value_of(config, "a") != 1 || value_of(config, "b") != 1; }};
}

using CostOf = std::function<double(const Config&)>;

/// It is 100 at the centre, and 10 more for each step away.
CostOf funnel(const Config& centre) {
  return [centre](const Config& config) {
    int64_t steps = 0;
    for (const auto& [name, value] : centre) steps += std::abs(value_of(config, name) - std::get<int64_t>(value));
    return 100 + 10 * static_cast<double>(steps);
  };
}

/// An infinite cost is told as a fault.
std::vector<Evaluation> proposals(const SearchSpace& space, const CostOf& cost_of, size_t count, size_t batch = 1,
                                  uint64_t seed = 1) {
  std::mt19937_64 random(seed);
  ConfigProposer proposer(space, {}, random);
  std::vector<Evaluation> results;
  for (size_t told = 0; results.size() < count;) {
    const auto config = proposer.next();
    if (!config) break;
    const double cost = cost_of(*config);
    results.push_back(std::isinf(cost) ? Evaluation{*config, 0, Fault::run} : Evaluation{*config, cost});
    for (; results.size() % batch == 0 && told < results.size(); ++told) proposer.tell(results[told]);
  }
  return results;
}

std::vector<Config> configs_in(const std::vector<Evaluation>& results) {
  std::vector<Config> configs(results.size());
  std::ranges::transform(results, configs.begin(), &Evaluation::config);
  return configs;
}

double lowest_cost(const std::vector<Evaluation>& results) {
  return std::ranges::min(results, {}, &Evaluation::cost).cost;
}

}  // namespace

TEST_SUITE("proposer") {
  TEST_CASE("each legal config is proposed once, whatever the batch, the costs and the neighbours") {
    const CostOf rough = [](const Config& config) {
      return value_of(config, "c") == 2 ? HUGE_VAL : funnel(triple(2, 2, 1))(config) - 120;
    };
    const CostOf failing = [](const Config&) { return HUGE_VAL; };
    const std::vector<Evaluation> strange{{triple(1, 1, 0), 1},
                                          {triple(9, 0, 0), 2},
                                          {{{"a", "wide"}, {"b", 0}, {"c", 0}}, 0.5},
                                          {triple(2, 0, 0), NAN},
                                          {triple(0, 2, 0), 0, Fault::build}};
    for (const size_t batch : {1, 16, 100}) {
      for (const bool neighbours : {false, true}) {
        SearchSpace space = cube(3);
        if (neighbours) space.neighbours = {strange, {}, {strange.back()}, {{triple(0, 1, 2), -1}}};
        for (const CostOf& cost_of : {rough, failing}) {
          const std::vector<Config> configs = configs_in(proposals(space, cost_of, 100, batch));
          CHECK(configs.size() == 24);
          CHECK(std::set(configs.begin(), configs.end()).size() == 24);
          for (const Config& config : configs) CHECK((space.legal(config) && value_of(config, "a") < 3));
        }
      }
    }
  }

  TEST_CASE("the default and the seeds come first, and then each neighbour's best config that is legal here") {
    SearchSpace space = cube(8);
    space.seeds = {triple(4, 4, 4)};
    space.neighbours = {
        {{triple(2, 2, 2), 3}, {triple(1, 1, 5), 1}, {triple(6, 6, 6), 0, Fault::run}, {triple(5, 3, 2), 2}},
        {{triple(20, 0, 3), 7000}, {triple(3, 3, 3), 8000}}};
    CHECK(configs_in(proposals(space, funnel(triple(0, 0, 0)), 4)) ==
          std::vector{triple(0, 0, 0), triple(4, 4, 4), triple(5, 3, 2), triple(7, 0, 3)});
  }

  TEST_CASE("batches still close in on the optimum") {
    for (const size_t batch : {8, 16})
      CHECK(lowest_cost(proposals(cube(12), funnel(triple(9, 3, 7)), 48, batch)) <= 110);
  }

  TEST_CASE("a neighbour on another scale leads to an optimum beside its own, and the same seed repeats the search") {
    SearchSpace space = cube(16);
    const CostOf here = funnel(triple(13, 3, 9));
    const double alone = lowest_cost(proposals(space, here, 10));
    space.neighbours = {proposals(
        space, [](const Config& config) { return 1e6 * funnel(triple(12, 3, 9))(config); }, 40)};
    const std::vector<Evaluation> helped = proposals(space, here, 10);
    CHECK(lowest_cost(helped) <= 110);
    CHECK(lowest_cost(helped) < alone);
    CHECK(configs_in(proposals(space, here, 10)) == configs_in(helped));
  }

  TEST_CASE("a long history that says the opposite does not keep the search from the optimum") {
    SearchSpace space = cube(12);
    const CostOf here = funnel(triple(9, 3, 7));
    std::vector<Evaluation>& history = space.neighbours.emplace_back();
    for (int64_t index = 0; index < 1728; ++index) {
      const Config config = triple(index % 12, index / 12 % 12, index / 144);
      history.push_back({config, 1 / here(config)});
    }
    CHECK(lowest_cost(proposals(space, here, 40)) <= 110);
  }
}

}  // namespace tftune::test
