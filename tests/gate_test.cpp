// The gate's verdicts on simulated clocks.
#include "gate/gate.hpp"

#include <cmath>

#include "gate/series.hpp"
#include "support/common.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune::test {
namespace {

/// A machine whose speed drifts by a factor of two, on which each block has luck of its own and some are spoiled.
class SimulatedPairing final : public Pairing {
 public:
  SimulatedPairing(std::vector<double> ratios, double block_noise, uint64_t seed)
      : ratios_(std::move(ratios)), block_noise_(block_noise), noise_(seed) {
    for (size_t index = 0; index < ratios_.size(); ++index) subjects_.push_back({"kernel " + std::to_string(index)});
  }

  void add(Subject subject) { subjects_.push_back(std::move(subject)); }
  void start_pass() override { ++passes; }
  Attribution attribute(size_t subject, const Round& /*times*/) override {
    return {.functions = {{"function " + std::to_string(subject)}}};
  }
  double now() override { return clock_; }
  double allowance(size_t /*subject*/) const override { return fixed_allowance; }

  Round measure_block(size_t subject) override {
    if (on_block) on_block(subject, ratios_[subject]);
    clock_ += 0.06;
    const double spoiled = noise_() % 16 == 0 ? 5 : 1;
    const double luck = std::exp(spoiled * block_noise_ * normal_(noise_));
    const double baseline_ns = 1000 * (1.5 + 0.5 * std::sin(clock_));
    return {baseline_ns, baseline_ns * ratios_[subject] * luck};
  }

  std::vector<bool> order_of_rounds(double seconds, double round_seconds) {
    std::vector<bool> order;
    alternate(seconds, [&](SideOrder sides) {
      order.push_back(sides == candidate_first);
      clock_ += round_seconds;
    });
    return order;
  }

  std::function<void(size_t subject, double& ratio)> on_block;
  double fixed_allowance = 0;
  int passes = 0;

 private:
  std::vector<double> ratios_;
  double block_noise_;
  std::mt19937_64 noise_;
  std::normal_distribution<> normal_;
  double clock_ = 0;
};

GateResult gate_until(double deadline, Pairing& pairing, const GateOptions& options = {}) {
  pairing.deadline = deadline;
  return run_gate(pairing, options);
}

std::map<Verdict, int> verdicts_of_runs(const std::vector<double>& ratios, double block_noise, int runs = 100) {
  std::map<Verdict, int> counts;
  for (int run = 0; run < runs; ++run) {
    SimulatedPairing pairing(ratios, block_noise, run);
    ++counts[gate_until(10, pairing).verdict];
  }
  return counts;
}

TEST_SUITE("gate") {
  TEST_CASE("Student's t matches its tables") {
    CHECK(student_t(0.025, 1) == doctest::Approx(12.706).epsilon(1e-4));
    CHECK(student_t(0.025, 4) == doctest::Approx(2.776).epsilon(1e-3));
    CHECK(student_t(0.001, 7) == doctest::Approx(4.785).epsilon(1e-3));
    CHECK(student_t(0.005, 120) == doctest::Approx(2.617).epsilon(1e-3));
  }

  TEST_CASE("the interval holds at all looks together") {
    std::mt19937_64 random(1);
    std::normal_distribution<> normal(0, 0.1);
    int missed = 0;
    for (int run = 0; run < 1000; ++run) {
      Series series(0.025, 0.025);
      bool wrong = false;
      const auto look = [&](const std::optional<Ratio>& ratio) {
        wrong |= ratio && (ratio->low > 1 || ratio->high < 1);
      };
      for (int block = 0; block < 40; ++block) look(series.add(normal(random)));
      look(series.last_look());
      missed += wrong ? 1 : 0;
    }
    CHECK(missed <= 50);
    CHECK(missed >= 10);
  }

  TEST_CASE("unchanged code passes, and noise makes it inconclusive, not a regression") {
    CHECK(verdicts_of_runs({1, 1, 1, 1}, 0.02)[Verdict::pass] >= 98);
    auto noisy = verdicts_of_runs({1, 1, 1, 1}, 0.25);
    CHECK(noisy[Verdict::regression] == 0);
    CHECK(noisy[Verdict::inconclusive] >= 95);
    CHECK(verdicts_of_runs(std::vector<double>(30, 1), 0.1, 30)[Verdict::regression] == 0);
  }

  TEST_CASE("a slowdown of twice the threshold is caught, and never passes") {
    CHECK(verdicts_of_runs({1, 1, 1.1, 1}, 0.03)[Verdict::regression] >= 97);
    CHECK(verdicts_of_runs({1, 1, 1.1, 1}, 0.25)[Verdict::pass] == 0);
  }

  TEST_CASE("a certain slowdown under the threshold passes, and so does a gain") {
    CHECK(verdicts_of_runs({1.03, 0.5}, 0.005)[Verdict::pass] == 100);
  }

  TEST_CASE("a bad spell that ends is not confirmed") {
    SimulatedPairing pairing({1.3}, 0.005, 1);
    pairing.on_block = [&](size_t /*subject*/, double& ratio) { ratio = pairing.passes <= 4 ? 1.3 : 1; };
    const GateResult result = gate_until(10, pairing);
    CHECK(result.verdict == Verdict::pass);
    CHECK(result.findings[0].ratio.value_or(Ratio{2}).estimate < 1.03);
  }

  TEST_CASE("a suspect that the budget leaves unconfirmed is inconclusive") {
    SimulatedPairing pairing({1}, 0, 1);
    pairing.on_block = [&](size_t /*subject*/, double& ratio) { ratio = pairing.passes % 2 == 0 ? 1.05 : 1.07; };
    const GateResult result = gate_until(0.27, pairing);
    CHECK(result.verdict == Verdict::inconclusive);
    CHECK(result.comparable);
    CHECK(result.findings[0].note.starts_with("looked slower"));
  }

  TEST_CASE("a slowdown that is certainly past the threshold is a regression, however wide its interval") {
    SimulatedPairing pairing({1}, 0, 1);
    pairing.on_block = [&](size_t /*subject*/, double& ratio) { ratio = pairing.passes % 2 == 0 ? 1.7 : 2.3; };
    const Finding finding = gate_until(0.27, pairing).findings[0];
    CHECK(finding.verdict == Verdict::regression);
    CHECK(finding.ratio.value_or(Ratio{}).high > 1.5 * finding.ratio.value_or(Ratio{}).low);
  }

  TEST_CASE("only a certain gain counts as one") {
    SimulatedPairing pairing({0.9, 0.999, 1.01}, 0.0001, 1);
    const GateResult result = gate_until(10, pairing);
    CHECK(result.verdict == Verdict::pass);
    CHECK(std::ranges::count_if(result.findings, &Finding::improved) == 1);
    CHECK(result.findings[0].improved());
    SimulatedPairing unchanged(std::vector<double>(400, 1), 0.02, 1);
    CHECK(std::ranges::count_if(run_gate(unchanged, {}).findings, &Finding::improved) == 0);
  }

  TEST_CASE("the budget that an inconclusive gate asks for mostly decides it, and is not far too much") {
    int decided = 0;
    std::vector<double> asked;
    for (int seed = 0; seed < 40; ++seed) {
      SimulatedPairing first({1}, 0.12, seed);
      const double more = gate_until(1, first).findings[0].more_seconds;
      if (more == 0) continue;
      SimulatedPairing second({1}, 0.12, seed + 100);
      decided += gate_until(asked.emplace_back(1 + more), second).verdict == Verdict::pass ? 1 : 0;
    }
    CHECK(asked.size() > 20);
    CHECK(3 * decided > 2 * std::ssize(asked));
    CHECK(median(asked) < 15);
  }

  TEST_CASE("it stops when all is decided, and else at the deadline") {
    SimulatedPairing quiet({1, 1}, 0.001, 1);
    gate_until(10, quiet);
    CHECK(quiet.passes == 4);
    SimulatedPairing loud({1, 1}, 0.5, 1);
    gate_until(10, loud);
    CHECK(loud.now() == doctest::Approx(10).epsilon(0.01));
  }

  TEST_CASE("an allowance as large as the threshold never passes, and still catches more") {
    for (const auto& [ratio, verdict] :
         {std::pair{1.0, Verdict::inconclusive}, {1.07, Verdict::inconclusive}, {1.2, Verdict::regression}}) {
      SimulatedPairing pairing({ratio}, 0.001, 1);
      pairing.fixed_allowance = 0.08;
      CHECK(gate_until(5, pairing).verdict == verdict);
    }
  }

  TEST_CASE("wrong and missing benchmarks fail; unmeasured ones hold up a pass, and new ones do not") {
    const auto verdict_with = [](Verdict extra, const std::vector<std::string>& allowed = {}) {
      SimulatedPairing pairing({1}, 0.001, 1);
      pairing.add({"gemm m=8", extra});
      return gate_until(10, pairing, {.rules = {.excused = allowed}}).verdict;
    };
    CHECK(verdict_with(Verdict::missing) == Verdict::regression);
    CHECK(verdict_with(Verdict::missing, {"gem", "gemm m="}) == Verdict::regression);
    CHECK(verdict_with(Verdict::missing, {"gemm"}) == Verdict::pass);
    CHECK(verdict_with(Verdict::missing, {"gemm m=8"}) == Verdict::pass);
    CHECK(verdict_with(Verdict::wrong, {"gemm"}) == Verdict::regression);
    CHECK(verdict_with(Verdict::skipped) == Verdict::pass);
    CHECK(verdict_with(Verdict::added) == Verdict::pass);
    CHECK(verdict_with(Verdict::unmeasured) == Verdict::inconclusive);
    CHECK(verdict_with(Verdict::unmeasured, {"*m=8"}) == Verdict::pass);

    SimulatedPairing pairing({1, 1}, 0.001, 1);
    pairing.on_block = [&](size_t subject, double& /*ratio*/) {
      if (subject == 1 && pairing.passes == 3) throw Settled(Verdict::wrong, "it crashed");
    };
    const GateResult result = gate_until(10, pairing);
    CHECK(result.verdict == Verdict::regression);
    CHECK(result.findings[0].verdict == Verdict::pass);
    CHECK(result.findings[1].note == "it crashed");
  }

  TEST_CASE("a large suite is screened once, and its suspect decided before the others") {
    std::vector<double> ratios(400, 1);
    ratios[350] = 2;
    SimulatedPairing pairing(ratios, 0.005, 1);
    const GateResult result = run_gate(pairing, {});
    CHECK(result.verdict == Verdict::regression);
    CHECK(result.findings[350].attribution.functions.at(0).name == "function 350");
    CHECK(result.findings[399].blocks.size() <= 2);
    const auto is_cut_short = [](const Finding& one) { return one.note.starts_with("another benchmark failed"); };
    CHECK(std::ranges::count_if(result.findings, is_cut_short) > 100);
    CHECK(pairing.now() < 51);
  }

  TEST_CASE("without a budget, a regression is sampled even if other suspects take all the time") {
    SimulatedPairing pairing({2, 1}, 0.001, 1);
    pairing.on_block = [&](size_t subject, double& ratio) {
      if (subject == 1) ratio = pairing.passes % 2 == 0 ? 1 : 9;
      if (pairing.passes == 10) throw Stopped(false);
    };
    CHECK(run_gate(pairing, {}).findings[0].attribution.functions.size() == 1);
  }

  TEST_CASE("without a budget, the time follows the suite's size") {
    SimulatedPairing large(std::vector<double>(400, 1), 0.015, 1);
    CHECK(run_gate(large, {}).verdict == Verdict::pass);
    CHECK(large.now() > 100);
    for (const auto& [size, seconds] : {std::pair{2, 60}, {100, 120}}) {
      SimulatedPairing loud(std::vector<double>(size, 1), 1, 1);
      CHECK(run_gate(loud, {}).verdict == Verdict::inconclusive);
      CHECK(loud.now() == doctest::Approx(seconds).epsilon(0.01));
    }
  }

  TEST_CASE("a budget that ends in the first pass compares nothing, and asks for enough") {
    SimulatedPairing first(std::vector<double>(64, 1), 0.005, 1);
    const GateResult result = gate_until(1, first);
    CHECK(!result.comparable);
    double asked = 1;
    for (const Finding& finding : result.findings) asked += finding.more_seconds;
    SimulatedPairing second(std::vector<double>(64, 1), 0.005, 2);
    CHECK(gate_until(asked, second).verdict == Verdict::pass);
  }

  TEST_CASE("a pattern gives a name or its first words, and only * is special") {
    for (const char* pattern : {"test[a?] x", "test[a?]", "*", "*[a*", "test*x"})
      CHECK(pattern_matches(pattern, "test[a?] x"));
    for (const char* pattern : {"", "test", "test[a?] ", "test[ab]", "testa", "Test*", "*y"})
      CHECK(!pattern_matches(pattern, "test[a?] x"));
    CHECK(pattern_matches("BenchmarkSum/*", "example.com/p.BenchmarkSum/4KB"));
    CHECK(pattern_matches("test_sum", "test_it.py::test_sum"));
    CHECK(!pattern_matches("json", "parse large.json"));
  }

  TEST_CASE("the last threshold that matches holds, and a trailer accepts only what it names") {
    GateRules rules;
    for (const char* typed : {"kernel *=30%", "2%", " kernel 1 = 0.1"}) rules.add_threshold(typed);
    rules.add_trailers("Subject\r\n\r\nSay Tftune-Accept: kernel 1\r\ntftune-accept :  'kernel 2'\r\nMore text\r\n");
    SimulatedPairing pairing({1.2, 1.2, 2}, 0.001, 1);
    const GateResult result = run_gate(pairing, {.rules = rules});
    CHECK(result.findings[0].verdict == Verdict::pass);
    CHECK(result.findings[1].verdict == Verdict::regression);
    CHECK(result.findings[2].verdict == Verdict::accepted);
    CHECK(rules.threshold_of("another") == 0.02);
  }

  TEST_CASE("with nothing compared there is no pass") {
    for (const Verdict only : {Verdict::added, Verdict::unmeasured, Verdict::missing}) {
      SimulatedPairing pairing({}, 0, 1);
      pairing.add({"gemm", only});
      const GateResult result = gate_until(10, pairing, {.rules = {.excused = {"gemm"}}});
      CHECK(result.verdict == Verdict::inconclusive);
      CHECK(!result.comparable);
    }
  }

  TEST_CASE("the end of the budget within a block gives a result, and an interrupt gives none") {
    SimulatedPairing pairing({1}, 0.001, 1);
    pairing.on_block = [](size_t /*subject*/, double& /*ratio*/) { throw Stopped(false); };
    CHECK(gate_until(10, pairing).verdict == Verdict::inconclusive);
    pairing.on_block = [](size_t /*subject*/, double& /*ratio*/) { throw Stopped(true); };
    CHECK_THROWS_AS(gate_until(10, pairing), Stopped);
  }

  TEST_CASE("each side goes first equally often, unless a round is slow") {
    SimulatedPairing pairing({}, 0, 1);
    const std::vector<bool> order = pairing.order_of_rounds(1, 0.007);
    CHECK(2 * std::ranges::count(order, true) == std::ssize(order));
    CHECK(pairing.order_of_rounds(0.04, 0.015).size() == 6);
    CHECK(pairing.order_of_rounds(0.04, 0.5).size() == 2);
    CHECK(pairing.order_of_rounds(0.04, 3).size() == 1);
  }
}

}  // namespace
}  // namespace tftune::test
