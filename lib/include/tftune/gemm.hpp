// C = alpha * A * B + beta * C + bias in fp32, on row-major matrices. For column-major ones, swap A with B and m with
// n. Configs add in different orders, so each element may differ from the exact result by up to (k + 2) * 2^-23 *
// (|alpha| * sum |a * b| + |beta * c| + |bias|). One config gives the same bits on every run.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "tftune/context.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

enum class MatrixForm {
  plain,       ///< A is stored as [m, k]; B as [k, n].
  transposed,  ///< A is stored as [k, m]; B as [n, k], like the weights of torch.nn.Linear.
  packed,      ///< B only: a PackedMatrix.
};

/// Leading dimensions and strides are in elements.
struct GemmDescription {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixForm a = MatrixForm::plain;
  MatrixForm b = MatrixForm::plain;
  int64_t lda = 0;  ///< From one stored row to the next; 0 for rows without gaps.
  int64_t ldb = 0;
  int64_t ldc = 0;
  int64_t batch = 1;  ///< Products in one call. A PackedMatrix and the bias serve all of them.
  std::optional<int64_t>
      stride_a{};  ///< From one matrix of the batch to the next. Unset: no gap. 0: one matrix for all.
  std::optional<int64_t> stride_b{};
  std::optional<int64_t> stride_c{};
};

struct GemmScaling {
  float alpha = 1;                ///< At 0, A and B are not read.
  float beta = 0;                 ///< At 0, C is not read, and may hold NaN.
  std::span<const float> bias{};  ///< Empty, or n values that are added to every row.
};

/// A copy of B in the order in which kernels read it. It depends on the kernel ISA only, so it serves every config
/// and outlives any retuning. Immutable; copies share the data.
class PackedMatrix {
 public:
  /// `form` says how `b` is stored, and `ldb` is as in GemmDescription.
  PackedMatrix(const Context& context, std::span<const float> b, int64_t n, int64_t k, MatrixForm form,
               int64_t ldb = 0);

  int64_t n() const;
  int64_t k() const;
  int64_t bytes() const;

 private:
  friend class GemmPlan;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Immutable and safe to share between threads. Arrays may have any alignment. C must not overlap an input.
class GemmPlan {
 public:
  GemmPlan(const Context& context, const GemmDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static GemmPlan cached(const Context& context, const GemmDescription& description, const PlanOptions& options = {});

  void run(std::span<const float> a, std::span<const float> b, std::span<float> c, const GemmScaling& scaling = {},
           const LentThread& thread = own_threads) const;
  void run(std::span<const float> a, const PackedMatrix& b, std::span<float> c, const GemmScaling& scaling = {},
           const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call forms.
inline void gemm(const Context& context, const GemmDescription& description, std::span<const float> a,
                 std::span<const float> b, std::span<float> c, const GemmScaling& scaling = {}) {
  GemmPlan::cached(context, description).run(a, b, c, scaling);
}
inline void gemm(const Context& context, const GemmDescription& description, std::span<const float> a,
                 const PackedMatrix& b, std::span<float> c, const GemmScaling& scaling = {}) {
  GemmPlan::cached(context, description).run(a, b, c, scaling);
}

/// Whether a plan for `batch` vectors times packed weights of `rows` by `k` would use more than one thread. `format` is
/// "f32" for a PackedMatrix, or one of matmul.hpp's. The answer comes from the profile's entry near that shape or,
/// without one, from the default config.
bool should_parallelize_gemm(const Context& context, int64_t batch, int64_t rows, int64_t k,
                             std::string_view format = "f32");

/// The same for one vector.
inline bool should_parallelize_gemv(const Context& context, int64_t rows, int64_t k, std::string_view format = "f32") {
  return should_parallelize_gemm(context, 1, rows, k, format);
}

}  // namespace tftune
#pragma GCC visibility pop
