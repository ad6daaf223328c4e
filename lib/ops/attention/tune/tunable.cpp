#include "tune/search/tunable.hpp"

#include <set>

#include "machine/cpu.hpp"
#include "ops/attention/op.hpp"
#include "ops/attention/tune/trial.hpp"
#include "ops/list.hpp"
#include "ops/product/tune/space.hpp"

namespace tftune {
namespace {

/// The rows that share each key. With few, converting it for tiles cannot pay, and with many, dot products cannot.
constexpr int64_t least_tiled_rows = 4, most_direct_rows = 48;

/// The most rows that the tuner gives to one piece of work.
constexpr int64_t most_tried_rows = 1024;

int64_t group_of(const AttentionDescription& sizes) { return sizes.heads / sizes.kv_heads; }
bool suits_direct(const AttentionDescription& sizes) { return sizes.queries * group_of(sizes) <= most_direct_rows; }

/// Those that may be the fastest. One that the CPU only emulates is not.
std::vector<AttentionMethodFacts> promising_methods(const CpuInfo& cpu, const AttentionDescription& sizes) {
  std::vector<AttentionMethodFacts> methods;
  std::ranges::copy_if(attention_methods, std::back_inserter(methods), [&](const AttentionMethodFacts& facts) {
    if (facts.method == AttentionMethod::direct) return suits_direct(sizes);
    return sizes.queries * group_of(sizes) >= least_tiled_rows &&
           (facts.extension.empty() || (kernel_isa(cpu) == Isa::avx512 && has_extension(cpu, facts.extension)));
  });
  return methods;
}

/// A knob of the distinct values, with none above `most`.
Knob clipped_knob(const char* name, const std::vector<int64_t>& candidates, int64_t most) {
  std::set<int64_t> values;
  for (const int64_t value : candidates) values.insert(std::clamp<int64_t>(value, 1, most));
  if (values.size() == 1) values.clear();
  return {name, {values.begin(), values.end()}};
}

/// More parts of the keys than give each thread a few pieces only add to the joining.
int64_t most_useful_parts(const AttentionDescription& sizes, int64_t threads) {
  const int64_t blocks = divide_up(sizes.queries * group_of(sizes), most_tried_rows);
  const int64_t fewest_pieces = sizes.sequences * (suits_direct(sizes) ? 1 : sizes.kv_heads * blocks);
  return threads == 1 ? 1 : std::min({divide_up(4 * threads, fewest_pieces), divide_up(sizes.keys, 64), int64_t{256}});
}

class AttentionTunable final : public Tunable {
 public:
  const Op& op() const override { return attention_op(); }

  /// At the heads of a small Qwen3: a token on a short and on a long cache, and a short prompt after some context.
  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    Problem cold = base;
    cold.cache = CacheState::cold;
    const auto problem = [&](int64_t queries, int64_t keys, const char* cache) {
      return with_shape(cold,
                        {{"queries", {queries}}, {"keys", {keys}}, {"heads", {16}}, {"kv_heads", {8}}, {"head", {128}}},
                        {{"cache", cache}});
    };
    return {problem(1, 512, "f16"), problem(1, 8192, "f16"), problem(1, 8192, "q8_0"), problem(64, 1024, "f16")};
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    const int64_t lanes = float_lanes(kernel_isa(machine.cpu));
    const int64_t rows = sizes.queries * group_of(sizes);
    const int64_t threads = problem.threads;
    Knob method{"method", {}};
    for (const auto& facts : promising_methods(machine.cpu, sizes)) method.values.emplace_back(std::string(facts.name));
    std::vector<int64_t> query_blocks{64, 128, 192, 256, 384, 512, most_tried_rows};
    for (int64_t& block : query_blocks) block /= group_of(sizes);
    return {
        method,
        block_knob("tile", {lanes, 2 * lanes, 3 * lanes}, rows),
        clipped_knob("query_block", query_blocks, sizes.queries),
        clipped_knob("head_block", {1, 2, 4, 8, 16, sizes.kv_heads}, suits_direct(sizes) ? sizes.kv_heads : 1),
        block_knob("key_block", {32, 64, 128, 256, 512}, sizes.keys),
        clipped_knob("key_parts", {1, 2, 4, 8, threads, 2 * threads, 4 * threads}, most_useful_parts(sizes, threads)),
        threads_knob(machine, problem)};
  }

  /// Each method with blocks that suit it. For dot products, the threads split either the heads or the keys.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    const int64_t parts = most_useful_parts(sizes, problem.threads);
    std::vector<Config> configs;
    for (const AttentionMethodFacts& facts : promising_methods(machine.cpu, sizes)) {
      const std::string name(facts.name);
      if (facts.method == AttentionMethod::direct) {
        configs.push_back({{"method", name}, {"key_block", 128}, {"head_block", 1}, {"key_parts", 1}});
        configs.push_back({{"method", name}, {"key_block", 128}, {"head_block", sizes.kv_heads}, {"key_parts", parts}});
      } else {
        configs.push_back({{"method", name}, {"key_block", facts.in_bf16 ? 256 : 128}});
      }
    }
    return configs;
  }

  Work work(const Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    const AttentionBytes bytes(sizes);
    const double visible = sizes.keys - (is_causal(sizes) ? 0.5 * (sizes.queries - 1) : 0);
    return {.bytes = bytes.q + bytes.k + bytes.v + bytes.y + bytes.mask,
            .flops = 2 * visible * sizes.sequences * sizes.queries * sizes.heads * (sizes.head + sizes.value_head)};
  }

  /// The config may come from a file, and so name any method or none.
  double peak_over_fma(const Problem& /*problem*/, const Config& config) const override {
    const AttentionMethodFacts* const facts = method_of(config);
    return facts != nullptr ? facts->peak_over_fma : 1;
  }

  /// The plan's scratch has a map of the mask, and a Y for each part of the keys.
  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    const AttentionBytes bytes(sizes);
    const double cache = bytes.k + bytes.v;
    return cache * rotation_copies(machine.cpu, problem, cache) + bytes.q + 1.1 * bytes.mask +
           bytes.y * (1 + most_useful_parts(sizes, problem.threads));
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_attention_trial(context, problem);
  }

  /// Each key costs the same, so those go first. The rows that share a key decide the method and the blocks, and the
  /// number of pieces decides how the threads share, so the slice keeps both as far as it can.
  Problem slice(const Problem& problem, double fraction) const override {
    const AttentionDescription sizes = attention_description(problem);
    const int64_t group = group_of(sizes);
    const int64_t pieces = 2 * int64_t{problem.threads};
    Problem part = problem;
    const auto cut = [&](const char* name, int64_t least, int64_t granule) {
      cut_dimension(part, fraction, name, least, granule);
    };
    // With fewer than twice as many keys as queries, the mask would hide much more of the slice than of the whole.
    const auto cut_keys = [&](int64_t least) {
      cut("keys", std::max({least, 64 * pieces, 2 * dimension(part, "queries")}), 256);
    };
    cut_keys(2048);
    cut("sequences", pieces, 1);
    if (!suits_direct(sizes)) {
      cut("kv_heads", pieces, problem.threads);
      part.shape["heads"] = {dimension(part, "kv_heads") * group};
      cut("queries", divide_up(most_tried_rows * divide_up(problem.threads, dimension(part, "kv_heads")), group), 16);
      cut_keys(1024);
    }
    // If the whole cache exceeds the CPU's, its slice must run cold too.
    if (const AttentionBytes bytes(sizes); bytes.k + bytes.v > 64 * mebi) part.cache = CacheState::cold;
    return part;
  }
};

}  // namespace

const Tunable& attention_tunable() {
  static const AttentionTunable tunable;
  return tunable;
}

}  // namespace tftune
