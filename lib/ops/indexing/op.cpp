#include <algorithm>
#include <bit>

#include "machine/cpu.hpp"
#include "ops/indexing/problem.hpp"
#include "problem/text.hpp"

namespace tftune {
namespace {

OpSpec slice_spec(const char* name, const char* summary) {
  return {.name = name,
          .summary = summary,
          .devices = {"cpu"},
          .dtypes = {"f32", "f64", "i32", "i64", "u32", "u64"},
          .dimensions = {{"rows", "runs in the slice"}, {"width", "elements in a run"}},
          .attributes = {{"window",
                          "whether a run's elements lie side by side in both tensors",
                          {"contiguous", "strided"}}},
          .knobs = {{.name = "block", .meaning = "bytes that a thread takes at a time", .scales = true},
                    {"stores", "cached, or streaming past the caches"},
                    {"prefetch", "cache lines to prefetch ahead; 0 leaves it to the hardware"},
                    {"streams", "contiguous runs that a thread moves side by side"},
                    {"threads", "threads to use"}}};
}

OpSpec lookup_spec(const char* name, const char* summary) {
  OpSpec spec = slice_spec(name, summary);
  spec.dimensions = {{"rows", "rows of the operand"}, {"width", "elements in a row"}, {"indices", "rows to move"}};
  spec.varying = "indices";
  spec.attributes.push_back({"distribution", "how the indices spread over the rows", distribution_names()});
  return spec;
}

OpSpec scatter_spec() {
  OpSpec spec = lookup_spec("scatter", "Combines updates into an operand at indices, as StableHLO's scatter does");
  spec.attributes.push_back({"combiner", "what an update does to an element", combiner_names()});
  spec.knobs.erase(spec.knobs.begin(), spec.knobs.begin() + 2);
  spec.knobs.push_back({"split", "whether each thread owns some of the operand's rows or some of its columns"});
  return spec;
}

class IndexingOp final : public Op {
 public:
  using Op::Op;

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const double element_bytes = size_of(parse_dtype(problem.dtype));
    const double bytes = element_bytes * moved_elements(problem);
    const double runs = moved_elements(problem) / dimension(problem, "width");
    const double table_bytes = element_bytes * dimension(problem, "rows") * dimension(problem, "width");
    const bool strided = strided_window(problem);
    const int64_t run_bytes = static_cast<int64_t>(element_bytes) * dimension(problem, "width");
    const bool long_runs = !strided && run_bytes >= 512;
    const bool in_l2 = problem.cache == CacheState::hot && table_bytes <= core_cache_bytes(machine.cpu, 2);
    // One thread's time: it finds a run in a few nanoseconds, and moves 30 GB/s within L2 and 8 GB/s outside it.
    const double cost = 3 * runs + (strided ? moved_elements(problem) : bytes / (in_l2 ? 30 : 8));
    const int threads = threads_for(machine.cpu, problem.threads, cost);
    // Long runs that are whole pages apart would meet in the same cache sets all along.
    const bool side_by_side = long_runs && !in_l2 && (run_bytes <= 16 * kibi || run_bytes % (4 * kibi) != 0);
    Config config{{"prefetch", in_l2 ? 0 : 32}, {"streams", side_by_side ? 4 : 1}, {"threads", threads}};
    if (problem.attributes.contains("combiner")) {
      config["split"] = strided ? "columns" : "rows";
      // Each thread reads every index to find its own, which is most of the work where rows are short and cached.
      if (in_l2 && !strided && run_bytes < 256) config["threads"] = 1;
      return config;
    }
    // Eight blocks per thread balance the load; the first run of each is not prefetched.
    config["block"] = static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(std::clamp<double>(threads == 1 ? gibi : bytes / (8 * threads), 16 * kibi, 256 * kibi))));
    // An output that can stay cached is left there for its reader. Only part of a shared cache is available.
    const double room = std::max(threads * core_cache_bytes(machine.cpu, 2), total_cache_bytes(machine.cpu) / 4);
    config["stores"] = long_runs && 2 * bytes > room ? "streaming" : "cached";
    return config;
  }

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    if (spec().dimensions.size() < 3) return {};
    const Shape embedding{{"rows", {50257}}, {"width", {768}}, {"indices", {8192}}};
    return {"at 8192 rows of 50257x768: " + to_string(choose({.shape = embedding}))};
  }

 private:
  void normalize(Problem& problem) const override {
    for (const char* count : {"rows", "indices"}) {
      checked_elements(std::array{dimension(problem, count), dimension(problem, "width")},
                       fmt::format("{}: {} x width", spec().name, count));
    }
    if (dimension(problem, "width") == 1) problem.attributes["window"] = "contiguous";
  }

  std::optional<std::string> check_knobs(const Machine& /*machine*/, const Problem& /*problem*/,
                                         const Config& config) const override {
    if (auto reason = outside_range(config, "prefetch", 0, 1024)) return reason;
    if (auto reason = outside_range(config, "streams", 1, max_run_streams)) return reason;
    if (config.contains("split")) return not_among(config, "split", {"rows", "columns"});
    if (auto reason = outside_range(config, "block", 64, gibi)) return reason;
    return not_among(config, "stores", {"cached", "streaming"});
  }
};

}  // namespace

const Op& gather_op() {
  static const IndexingOp op(
      lookup_spec("gather", "Copies slices of an operand at indices, as StableHLO's gather does"));
  return op;
}

const Op& scatter_op() {
  static const IndexingOp op(scatter_spec());
  return op;
}

const Op& dynamic_slice_op() {
  static const IndexingOp op(slice_spec("dynamic_slice", "Copies one slice whose start is known only at the call"));
  return op;
}

const Op& dynamic_update_slice_op() {
  static const IndexingOp op(
      slice_spec("dynamic_update_slice", "Replaces one slice whose start is known only at the call"));
  return op;
}

}  // namespace tftune
