#include <algorithm>

#include "ops/indexing/problem.hpp"
#include "ops/indexing/tune/trials.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

Shape lookup_shape(int64_t rows, int64_t width, int64_t indices) {
  return {{"rows", {rows}}, {"width", {width}}, {"indices", {indices}}};
}

Shape slice_shape(int64_t rows, int64_t width) { return {{"rows", {rows}}, {"width", {width}}}; }

class IndexingTunable final : public Tunable {
 public:
  explicit IndexingTunable(const Op& op) : op_(op) {}

  const Op& op() const override { return op_; }

  /// GPT-2's token embedding, and single elements; or the keys of 32 heads at 512 positions.
  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    std::vector<Problem> problems;
    const auto add = [&](Shape shape, const char* distribution = nullptr) {
      problems.push_back(base);
      problems.back().shape = std::move(shape);
      if (distribution != nullptr) problems.back().attributes.try_emplace("distribution", distribution);
    };
    if (!lookup()) {
      add(slice_shape(32, 512 * 128));
      return problems;
    }
    add(lookup_shape(50257, 768, 8192), "uniform");
    add(lookup_shape(50257, 768, 8192), "zipf");
    add(lookup_shape(4 * mebi, 1, 64 * kibi));
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    std::vector<Knob> knobs{{"prefetch", {0, 8, 16, 32, 64, 128, 256}}, threads_knob(machine, problem)};
    const bool whole_lines = !strided_window(problem) && dimension(problem, "width") >= 32;
    if (whole_lines) knobs.push_back({"streams", {1, 2, 4, 8, 16}});
    if (&op_ == &scatter_op()) {
      if (problem.threads > 1 && dimension(problem, "width") > 1) knobs.push_back({"split", {"rows", "columns"}});
      return knobs;
    }
    knobs.push_back({"block", {4 * kibi, 16 * kibi, 64 * kibi, 256 * kibi, mebi}});
    if (whole_lines) knobs.push_back({"stores", {"cached", "streaming"}});
    return knobs;
  }

  /// A loop of memcpy calls, or of additions, on all threads.
  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    Config plain{{"prefetch", 0}, {"streams", 1}, {"threads", problem.threads}};
    if (&op_ != &scatter_op()) plain["stores"] = "cached";
    return {plain};
  }

  /// Each element is read and written, and a combiner also reads what was there.
  Work work(const Problem& problem) const override {
    const bool combines = &op_ == &scatter_op() && problem.attributes.at("combiner") != "replace";
    return {.bytes = (combines ? 3 : 2) * moved_elements(problem) * size_of(parse_dtype(problem.dtype)) +
                     (lookup() ? 8.0 * dimension(problem, "indices") : 0)};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    return indexing_footprint_bytes(machine.cpu, problem);
  }

  /// Fewer rows of a smaller table, which rotation keeps out of the caches.
  Problem slice(const Problem& problem, double fraction) const override {
    Problem part = problem;
    for (auto& [name, extents] : part.shape) {
      if (name != "width") extents = {std::max<int64_t>(1, static_cast<int64_t>(extents.front() * fraction))};
    }
    part.cache = CacheState::cold;
    return part;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_indexing_trial(context, problem);
  }

 private:
  bool lookup() const { return &op_ == &gather_op() || &op_ == &scatter_op(); }

  const Op& op_;
};

template <const Op& (*op)()>
const Tunable& indexing_tunable() {
  static const IndexingTunable tunable(op());
  return tunable;
}

}  // namespace

const Tunable& gather_tunable() { return indexing_tunable<gather_op>(); }
const Tunable& scatter_tunable() { return indexing_tunable<scatter_op>(); }
const Tunable& dynamic_slice_tunable() { return indexing_tunable<dynamic_slice_op>(); }
const Tunable& dynamic_update_slice_tunable() { return indexing_tunable<dynamic_update_slice_op>(); }

}  // namespace tftune
