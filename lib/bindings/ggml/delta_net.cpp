// GATED_DELTA_NET as a delta_net plan. The node's output is Y, followed by the states.
#include "tftune/delta_net.hpp"

#include <array>

#include "bindings/ggml/table.hpp"

namespace tftune::ggml {
namespace {

/// The axes of Q, K and V are the width, the heads, the tokens and the sequences.
DeltaNetDescription delta_sizes(const Tensor& op) {
  const auto& [head, heads, tokens, sequences] = op.sources[2]->extents;
  return {tokens, heads, op.sources[0]->extents[1], head, sequences};
}

int64_t token_floats(const Tensor& rows) { return rows.strides[2] / 4; }

bool serves_delta_net(const Host& host, const Tensor& op) {
  // Some versions of ggml 0.9 keep the state transposed.
  if (host.abi == &known_abis.front() || !has_at_most(op, 6, 1)) return false;
  const auto sources = std::span(op.sources).first(6);
  if (std::ranges::any_of(sources, [](const Tensor* one) { return one == nullptr || one->type != f32_type; }))
    return false;
  const DeltaNetDescription sizes = delta_sizes(op);
  // A single token does not repay transposing the state.
  if (sizes.tokens == 1) return false;
  const auto has_rows = [&](const Tensor& rows, int64_t heads) {
    const int64_t token = token_floats(rows);
    return std::ranges::equal(rows.extents, std::array{sizes.head, heads, sizes.tokens, sizes.sequences}) &&
           rows.strides[0] == 4 && rows.strides[1] == 4 * sizes.head && token >= heads * sizes.head &&
           rows.strides[2] == 4 * token && (sizes.sequences == 1 || rows.strides[3] == 4 * token * sizes.tokens);
  };
  const auto is_dense = [&](const Tensor& tensor, int64_t floats) {
    return host.is_contiguous(&tensor) && static_cast<int64_t>(host.bytes(&tensor)) == 4 * floats;
  };
  // Parameter 0 counts the states to keep. Before ggml had it, several were in another order, and made the input
  // larger.
  const int64_t kept = std::max(op.parameters[0], 1), gates = sizes.sequences * sizes.tokens * sizes.heads;
  const int64_t state = sizes.sequences * sizes.heads * sizes.head * sizes.head;
  return gates > 0 && sizes.head % delta_head_multiple == 0 && sizes.head > 0 && sizes.head <= max_delta_head &&
         sizes.key_heads > 0 && sizes.heads % sizes.key_heads == 0 && has_rows(*sources[0], sizes.key_heads) &&
         has_rows(*sources[1], sizes.key_heads) && has_rows(*sources[2], sizes.heads) && is_dense(*sources[3], gates) &&
         is_dense(*sources[4], gates) && is_dense(*sources[5], state) &&
         is_dense(op, gates * sizes.head + kept * state);
}

const DeltaNetPlan& delta_plan(const Context& context, const Tensor& op, int threads) {
  const DeltaNetDescription sizes = delta_sizes(op);
  const std::array<int64_t, 6> key{sizes.tokens, sizes.heads, sizes.key_heads, sizes.head, sizes.sequences, threads};
  return plan_of_thread(key, [&] { return DeltaNetPlan(context, sizes, {.threads = threads}); });
}

int64_t delta_scratch_bytes(const Host& /*host*/, const Context& context, const Tensor& op, int threads) {
  return delta_plan(context, op, threads).scratch_bytes();
}

void run_delta_net(const Host& host, const Context& context, const Tensor& op, const LentThread& thread) {
  const DeltaNetDescription sizes = delta_sizes(op);
  const auto source = [&](int index) { return values_in<float>(host, op.sources[index]); };
  const std::span output(reinterpret_cast<float*>(op.data), host.bytes(&op) / sizeof(float));
  const int64_t y_floats = sizes.sequences * sizes.tokens * sizes.heads * sizes.head;
  plan_that_fits(
      thread, [&](int threads) -> auto& { return delta_plan(context, op, threads); })
      .run({source(0), source(1), source(2), source(3), source(4), source(5), output.first(y_floats),
            output.subspan(y_floats), token_floats(*op.sources[0]), token_floats(*op.sources[1]),
            token_floats(*op.sources[2])},
           thread);
}

}  // namespace

extern const OpRow gated_delta_net_row{"GATED_DELTA_NET", false, serves_delta_net, delta_scratch_bytes, run_delta_net};

}  // namespace tftune::ggml
