// Two cases of simple ops that ggml runs slowly. It gives each row of GET_ROWS to one thread, although the state of a
// recurrent layer is a single row of megabytes. And it runs MUL one number at a time where a row has a single factor,
// as an expert's output has.
#include <array>

#include "bindings/ggml/table.hpp"
#include "tftune/binary.hpp"
#include "tftune/indexing.hpp"

namespace tftune::ggml {
namespace {

int64_t rows_of(const Tensor& tensor) { return tensor.extents[1] * tensor.extents[2] * tensor.extents[3]; }

bool is_dense_matrix(const Host& host, const Tensor& tensor, int type, int64_t width, int64_t rows) {
  return tensor.type == type && host.is_contiguous(&tensor) && tensor.extents[0] == width && rows_of(tensor) == rows &&
         rows > 0;
}

struct GetRows {
  static bool serves(const Host& host, const Tensor& op) {
    constexpr int64_t least_width = 64 * 1024;
    const Tensor& table = *op.sources[0];
    return op.extents[0] >= least_width && has_at_most(op, 2, 0) &&
           is_dense_matrix(host, table, f32_type, op.extents[0], table.extents[1]) &&
           is_dense_matrix(host, *op.sources[1], i32_type, rows_of(op), 1) && rows_of(op) > 0;
  }

  static const GatherPlan& plan(const Context& context, const Tensor& op, int threads) {
    const int64_t width = op.extents[0], table_rows = op.sources[0]->extents[1];
    return plan_of_thread(std::array<int64_t, 4>{width, table_rows, rows_of(op), threads}, [&] {
      const GatherDescription description{.index_dtype = DType::i32,
                                          .operand = {{table_rows, width}},
                                          .indices = {{rows_of(op)}},
                                          .offset_dims = {1},
                                          .collapsed_slice_dims = {0},
                                          .start_index_map = {0},
                                          .index_vector_dim = 1,
                                          .slice_sizes = {1, width}};
      return GatherPlan::cached(context, description, {.threads = threads});
    });
  }
};

struct ScaleRows {
  static bool serves(const Host& host, const Tensor& op) {
    constexpr int64_t least_width = 256;
    return op.extents[0] >= least_width && has_at_most(op, 2, 0) &&
           is_dense_matrix(host, *op.sources[1], f32_type, 1, rows_of(op)) &&
           is_dense_matrix(host, *op.sources[0], f32_type, op.extents[0], rows_of(op));
  }

  static const BinaryPlan& plan(const Context& context, const Tensor& op, int threads) {
    const int64_t width = op.extents[0], rows = rows_of(op);
    return plan_of_thread(std::array<int64_t, 3>{width, rows, threads}, [&] {
      const BinaryDescription description{.function = BinaryFunction::mul, .a = {{rows, width}}, .b = {{rows, 1}}};
      return BinaryPlan::cached(context, description, {.threads = threads});
    });
  }
};

/// Both plans take two inputs.
template <class Case>
constexpr OpRow row_of_case(const char* name) {
  return {name, false, Case::serves,
          [](const Host& /*host*/, const Context& context, const Tensor& op, int threads) {
            return Case::plan(context, op, threads).scratch_bytes();
          },
          [](const Host& host, const Context& context, const Tensor& op, const LentThread& thread) {
            plan_that_fits(
                thread, [&](int threads) -> auto& { return Case::plan(context, op, threads); })
                .run(values_in<std::byte>(host, op.sources[0]), values_in<std::byte>(host, op.sources[1]),
                     std::span(op.data, host.bytes(&op)), thread);
          }};
}

}  // namespace

extern const OpRow get_rows_row = row_of_case<GetRows>("GET_ROWS");
extern const OpRow mul_row = row_of_case<ScaleRows>("MUL");

}  // namespace tftune::ggml
