// MUL_MAT, and MUL_MAT_ID whose rows are `routed` to experts, as matmul plans on weights that are packed or in place.
#include <array>
#include <cstring>

#include "bindings/ggml/buffer.hpp"
#include "bindings/ggml/table.hpp"

namespace tftune::ggml {
namespace {

/// The rows of an op's activations, as `calls` runs of `rows` that are each `stride` bytes apart.
struct RowRuns {
  explicit RowRuns(const Tensor& x) : stride(x.extents[0] * 4) {
    for (int axis = 1; axis < 4; ++axis) {
      if (x.extents[axis] == 1) continue;
      if (rows == 1) stride = x.strides[axis];
      (calls == 1 && x.strides[axis] == rows * stride ? rows : calls) *= x.extents[axis];
    }
  }

  int64_t rows = 1, calls = 1, stride;
};

const std::byte* row_at(const Tensor& x, int64_t row) {
  const std::byte* address = x.data;
  for (int axis = 1; axis < 4; row /= x.extents[axis++]) address += row % x.extents[axis] * x.strides[axis];
  return address;
}

const Weights& weights_for(const Host& host, const Context& context, const Tensor& w) {
  if (const Weights* const packed = packed_weights_of(w)) return *packed;
  const std::array<int64_t, 5> key{reinterpret_cast<intptr_t>(w.data), w.type, w.extents[0], w.extents[1],
                                   w.extents[2]};
  // A large model has more tensors than the cache of plans has room for.
  constexpr int64_t most_tensors = 16384;
  return plan_of_thread(
      key,
      [&] {
        return Weights(context, {w.data, host.bytes(&w)}, *describe_weights(host, w, true));
      },
      most_tensors);
}

const MatmulPlan& plan_for(const Host& host, const Context& context, const Tensor& op, bool routed, int threads) {
  const Tensor& w = *op.sources[0];
  const Tensor& x = *op.sources[1];
  const RowRuns runs(x);
  const int64_t experts_used = routed ? op.extents[1] : 0;
  const int64_t m = experts_used > 0 ? op.extents[2] : runs.rows;
  const bool x_per_route = experts_used > 0 && x.extents[1] > 1;

  const bool in_place = packed_weights_of(w) == nullptr;
  const std::array<int64_t, 10> key{in_place, w.type,      w.extents[0], w.extents[1], w.extents[2],
                                    m,        runs.stride, experts_used, x_per_route,  threads};
  return plan_of_thread(key, [&] {
    const MatmulDescription description{.weights = *describe_weights(host, w, in_place),
                                        .m = m,
                                        .ldx = runs.stride / 4,
                                        .experts_used = experts_used,
                                        .x_per_route = x_per_route};
    return MatmulPlan::cached(context, description, {.threads = threads});
  });
}

/// ggml's routes are a view with gaps. Every thread makes its own copy, which spares a barrier.
std::span<const int32_t> routes_of(const Tensor& ids) {
  thread_local std::vector<int32_t> routes;
  routes.resize(ids.extents[0] * ids.extents[1]);
  for (int64_t token = 0, place = 0; token < ids.extents[1]; ++token) {
    for (int64_t route = 0; route < ids.extents[0]; ++route)
      std::memcpy(&routes[place++], ids.data + token * ids.strides[1] + route * ids.strides[0], sizeof(int32_t));
  }
  return routes;
}

template <bool routed>
bool serves_product(const Host& /*host*/, const Tensor& op) {
  const Tensor& w = *op.sources[0];
  const Tensor& x = *op.sources[1];
  // Parameter 0 asks for a precision of the sums, which fp32 always meets. Parameter 1 is a hint that lets ggml use
  // another algorithm, and 3 is the least precision of the activations, where lower numbers are finer.
  constexpr int32_t int8_precision = 30;
  const int32_t precision = op.parameters[3];
  if (op.parameters[1] != 0 || (precision != 0 && precision < int8_precision)) return false;
  if (x.type != f32_type || x.strides[0] != 4) return false;
  const RowRuns runs(x);
  if (runs.stride < 4 * x.extents[0] || runs.stride % 4 != 0 || runs.rows * runs.calls == 0) return false;
  if (!routed) return w.extents[2] == 1;
  return runs.calls == 1 && op.extents[1] > 0 && (x.extents[1] == 1 || x.extents[1] == op.extents[1]);
}

template <bool routed>
int64_t product_scratch_bytes(const Host& host, const Context& context, const Tensor& op, int threads) {
  return plan_for(host, context, op, routed, threads).scratch_bytes();
}

template <bool routed>
void run_product(const Host& host, const Context& context, const Tensor& op, const LentThread& thread) {
  const auto for_threads = [&](int threads) -> auto& { return plan_for(host, context, op, routed, threads); };
  const MatmulPlan& plan = plan_that_fits(thread, for_threads);
  const Tensor& x = *op.sources[1];
  const RowRuns runs(x);
  const size_t x_bytes = (runs.rows - 1) * runs.stride + 4 * x.extents[0];
  const size_t y_bytes = host.bytes(&op) / runs.calls;
  const auto routes = routed ? routes_of(*op.sources[2]) : std::span<const int32_t>();
  for (int64_t call = 0; call < runs.calls; ++call) {
    if (call > 0) thread.barrier();  // The scratch must be free.
    plan.run(weights_for(host, context, *op.sources[0]),
             {.x = std::span(row_at(x, call * runs.rows), x_bytes),
              .y = std::span(op.data + call * y_bytes, y_bytes),
              .routes = routes},
             thread);
  }
}

}  // namespace

extern const OpRow mul_mat_row{"MUL_MAT", true, serves_product<false>, product_scratch_bytes<false>,
                               run_product<false>};
extern const OpRow mul_mat_id_row{"MUL_MAT_ID", true, serves_product<true>, product_scratch_bytes<true>,
                                  run_product<true>};

}  // namespace tftune::ggml
