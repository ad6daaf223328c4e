#include "gate/git/bisect.hpp"

#include "base/text.hpp"

namespace tftune {
namespace {

constexpr size_t most_named_suspects = 5;

class Bisection {
 public:
  Bisection(Repository& repository, std::string base, const CommitGate& gate, std::set<std::string> names)
      : repository_(repository), base_(std::move(base)), gate_(gate), open_(std::move(names)) {}

  void explain(Finding& finding) {
    std::string bad = repository_.head();
    const Verdict at_head = bad == base_                ? Verdict::pass
                            : repository_.has_changes() ? verdict_at(bad, finding.name)
                                                        : Verdict::regression;
    if (at_head != Verdict::regression) {
      finding.remark(at_head == Verdict::pass
                         ? "no commit made it slower, so the uncommitted changes did"
                         : "not bisected, since HEAD without the uncommitted changes has no verdict");
      return;
    }
    std::vector<std::string> good{base_};
    std::set<std::string> skipped;
    for (;;) {
      const std::vector<std::string> suspects = repository_.suspects(bad, good);
      const auto next =
          std::ranges::find_if(suspects, [&](const std::string& one) { return one != bad && !skipped.contains(one); });
      if (next == suspects.end()) return conclude(finding, suspects);
      const Verdict verdict = verdict_at(*next, finding.name);
      if (verdict == Verdict::regression) {
        bad = *next;
      } else if (verdict == Verdict::pass) {
        good.push_back(*next);
      } else {
        skipped.insert(*next);
      }
    }
  }

 private:
  /// One gate of a commit serves all the benchmarks that are still to be explained.
  Verdict verdict_at(const std::string& commit, const std::string& name) {
    const auto [verdicts, added] = verdicts_.try_emplace(commit);
    try {
      for (const Finding& finding : added ? gate_(commit, open_).findings : std::vector<Finding>())
        verdicts->second[finding.name] = finding.verdict;
    } catch (const BuildFailed&) {
      return Verdict::unmeasured;
    }
    return verdicts->second.contains(name) ? verdicts->second.at(name) : Verdict::unmeasured;
  }

  void conclude(Finding& finding, const std::vector<std::string>& suspects) {
    open_.erase(finding.name);
    if (suspects.size() == 1) {
      finding.first_bad_commit = suspects.front();
      return finding.remark("first bad commit: " + repository_.describe(suspects.front()));
    }
    std::vector<std::string> named;
    for (const std::string& commit : std::span(suspects).first(std::min(suspects.size(), most_named_suspects)))
      named.push_back(repository_.describe(commit));
    finding.remark(fmt::format("the first bad commit is one of {}, since some could not be built or decided: {}{}",
                               suspects.size(), fmt::join(named, ", "), suspects.size() > named.size() ? "..." : ""));
  }

  Repository& repository_;
  std::string base_;
  const CommitGate& gate_;
  std::set<std::string> open_;
  std::map<std::string, std::map<std::string, Verdict>> verdicts_;
};

}  // namespace

void bisect(Repository& repository, const std::string& base, const CommitGate& gate, GateResult& result) {
  std::set<std::string> names;
  for (const Finding& finding : result.findings) {
    if (finding.verdict == Verdict::regression) names.insert(finding.name);
  }
  Bisection bisection(repository, base, gate, names);
  for (Finding& finding : result.findings) {
    if (names.contains(finding.name)) bisection.explain(finding);
  }
}

}  // namespace tftune
