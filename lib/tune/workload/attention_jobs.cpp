#include "tune/workload/attention_jobs.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "tftune/attention.hpp"
#include "tune/workload/model_jobs.hpp"

namespace tftune {
namespace {

/// llama.cpp pads the keys to a multiple of this.
constexpr int64_t key_padding = 256;

/// Its cache for a window also has room for a micro-batch, which is usually this long.
constexpr int64_t usual_micro_batch = 512;

Problem problem_of_attention(const AttentionLayer& layer, int64_t queries, int64_t keys, int64_t sequences) {
  return {.shape = {{"queries", {queries}},
                    {"keys", {keys}},
                    {"heads", {layer.heads}},
                    {"kv_heads", {layer.kv_heads}},
                    {"head", {layer.head}},
                    {"value_head", {layer.value_head}},
                    {"sequences", {sequences}}},
          .threads = 1,
          .cache = CacheState::cold};
}

/// For each rung, its share of the calls while the cache grows from nothing to `depth` tokens.
std::map<int64_t, double> rung_shares(int64_t queries, int64_t depth, int64_t window) {
  const int64_t most = window > 0 ? window + std::max(queries, usual_micro_batch) : queries + depth;
  std::map<int64_t, double> shares;
  for (int64_t keys = queries; keys <= queries + depth;) {
    const int64_t next = std::min(round_up(keys, key_padding), queries + depth) + 1;
    shares[AttentionPlan::rung_of(round_up(std::min(keys, most), key_padding))] += next - keys;
    keys = next;
  }
  for (auto& [rung, share] : shares) share /= depth + 1;
  return shares;
}

}  // namespace

std::vector<Job> attention_jobs(const ModelAttention& attention, int64_t batch, int64_t context) {
  batch = std::min(batch, max_elements);  // The op refuses that many, and no sum overflows before it does.
  std::vector<Job> jobs;
  for (const auto& [layer, count] : attention.layers) {
    const int64_t sequences = layer.cached && batch <= largest_head_batch ? batch : 1;
    const int64_t queries = sequences > 1 ? 1 : batch;
    const int64_t room = attention.longest_context > 0 ? attention.longest_context - queries : usual_context;
    const int64_t depth = context > 0 ? context : std::clamp<int64_t>(room, 0, usual_context);
    const std::map<int64_t, double> whole_batch{{AttentionPlan::rung_of(batch), 1}};
    for (const auto& [rung, share] : layer.cached ? rung_shares(queries, depth, layer.window) : whole_batch) {
      jobs.push_back({.tunable = &require_tunable("attention"),
                      .problem = problem_of_attention(layer, queries, rung, sequences),
                      .count = count * share});
    }
  }
  return jobs;
}

void leave_out_unfit_attention(Model& model) {
  std::erase_if(model.attention.layers, [&](const auto& counted_layer) {
    try {
      require_op("attention").canonical(problem_of_attention(counted_layer.first, 1, key_padding, 1));
      return false;
    } catch (const Error& error) {
      model.notes.push_back(fmt::format("left out: the attention of {}, which tftune has no kernels for ({})",
                                        counted(counted_layer.second, "layer"), error.what()));
      return true;
    }
  });
}

}  // namespace tftune
