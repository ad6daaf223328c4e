// Checks a caller's description and arrays, and hands them to BlockedGemm.
#include <array>

#include "base/fail.hpp"
#include "base/team.hpp"
#include "ops/gemm/blocking.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {

/// Where a batch of matrices lies in a caller's array.
class GemmArray {
 public:
  /// `rows` by `columns` as stored.
  GemmArray(char name, int64_t rows, int64_t columns, int64_t leading, int64_t batch, std::optional<int64_t> stride)
      : name_(name), leading_(leading == 0 ? columns : leading) {
    if (rows < 0 || columns < 0 || batch < 0)
      reject("gemm: m, n, k and batch must be at least 0; {} is {} by {}, {} times", name, rows, columns, batch);
    if (leading_ < columns) reject("gemm: ld{} must be 0 or at least {}; got {}", name, columns, leading);
    const std::string what = fmt::format("gemm: {}", name);
    const int64_t dense = checked_elements(std::array{rows, leading_}, what);
    step_ = stride.value_or(dense);
    if (step_ < 0) reject("gemm: stride_{} must be at least 0; got {}", name, step_);
    checked_elements(std::array{batch, step_}, what);
    if (rows == 0 || columns == 0 || batch == 0) return;
    const int64_t one = dense - leading_ + columns;
    extent_ = (batch - 1) * step_ + one;
    // The matrices follow each other, or lie side by side within a row, as the heads of attention do.
    distinct_ = batch == 1 || step_ >= one || (step_ >= columns && (batch - 1) * step_ + columns <= leading_);
  }

  /// The part of the array that is used.
  std::span<const std::byte> within(std::span<const float> array) const {
    if (std::ssize(array) < extent_)
      reject("gemm: {} must have at least {} elements; got {}", name_, extent_, array.size());
    return std::as_bytes(array.first(extent_));
  }

  Strided strided(const float* data, bool rows_run_along_k) const {
    return rows_run_along_k ? Strided{data, leading_, 1} : Strided{data, 1, leading_};
  }

  int64_t leading() const { return leading_; }
  int64_t step() const { return step_; }
  bool distinct() const { return distinct_; }

 private:
  char name_;
  int64_t leading_;
  int64_t step_ = 0;
  int64_t extent_ = 0;
  bool distinct_ = true;
};

namespace {

GemmArray b_operand(MatrixForm form, int64_t n, int64_t k, int64_t ldb, int64_t batch, std::optional<int64_t> stride) {
  return form == MatrixForm::plain ? GemmArray('b', k, n, ldb, batch, stride)
                                   : GemmArray('b', n, k, ldb, batch, stride);
}

Choice choose_gemm(const Context& context, const GemmDescription& gemm, const PlanOptions& options) {
  const auto extent = [](int64_t value) { return std::vector{std::max<int64_t>(value, 1)}; };
  return profile_of(context).choose(
      gemm_op(),
      {.shape = {{"m", extent(gemm.m)}, {"n", extent(gemm.n)}, {"k", extent(gemm.k)}, {"batch", extent(gemm.batch)}},
       .attributes = {{"a", to_string(gemm.a)}, {"b", to_string(gemm.b)}}},
      options);
}

}  // namespace

struct PackedMatrix::Impl {
  Isa isa;
  int64_t n, k, stride;
  Buffer panels;
};

PackedMatrix::PackedMatrix(const Context& context, std::span<const float> b, int64_t n, int64_t k, MatrixForm form,
                           int64_t ldb) {
  if (form == MatrixForm::packed) reject("gemm: a PackedMatrix is made from a plain or a transposed matrix");
  const GemmArray operand = b_operand(form, n, k, ldb, 1, 0);
  operand.within(b);
  const Isa isa = kernel_isa(context);
  const int64_t lanes = float_lanes(isa);
  const int64_t stride = panel_stride(k, lanes);
  const int64_t panels = k == 0 ? 0 : divide_up(n, lanes);
  impl_ = std::make_shared<Impl>(Impl{isa, n, k, stride, Buffer(panels * stride * 4)});
  const Strided source = operand.strided(b.data(), form == MatrixForm::transposed);
  parallel_parts(packing_threads(context, 4 * n * k), panels, [&](Range share) {
    // In runs of panels, so that a plain matrix is not written as thousands of streams.
    for (int64_t panel = share.begin; panel < share.end; panel += 16) {
      const int64_t columns = std::min(n, std::min(panel + 16, share.end) * lanes) - panel * lanes;
      gemm_kernels_for(isa).pack_b(source.from(panel * lanes, 0), columns, k,
                                   impl_->panels.as<float>() + panel * stride, stride);
    }
  });
}

int64_t PackedMatrix::n() const { return impl_->n; }
int64_t PackedMatrix::k() const { return impl_->k; }
int64_t PackedMatrix::bytes() const { return impl_->panels.bytes(); }

struct GemmPlan::Impl {
  Impl(const Context& context, const GemmDescription& description, const PlanOptions& options)
      : gemm(description), isa(kernel_isa(context)), choice(choose_gemm(context, description, options)) {
    if (!c.distinct()) reject("gemm: with stride_c={} the batch's outputs would overlap", c.step());
  }

  void run(std::span<const float> a_array, Strided b_matrix, int64_t b_step, std::span<const std::byte> b_bytes,
           std::span<float> c_array, const GemmScaling& scaling, const LentThread& thread) const {
    if (!scaling.bias.empty() && std::ssize(scaling.bias) != gemm.n) {
      reject("gemm: the bias must have n={} elements; got {}", gemm.n, scaling.bias.size());
    }
    const auto output = c.within(c_array);
    for (const auto input : {a.within(a_array), b_bytes, std::as_bytes(scaling.bias)}) {
      if (overlap(input, output)) reject("gemm: c must not overlap a, b or the bias");
    }
    const Team team("gemm", thread, blocked.scratch_bytes());
    if (output.empty()) return;
    const GemmOperands operands{a.strided(a_array.data(), gemm.a == MatrixForm::plain),
                                b_matrix,
                                c_array.data(),
                                c.leading(),
                                a.step(),
                                b_step,
                                c.step(),
                                scaling.alpha,
                                scaling.beta,
                                scaling.bias.empty() ? nullptr : scaling.bias.data()};
    if (gemm.k != 0 && scaling.alpha != 0) {
      if (team.leads()) calls.count();
      blocked.run(team, operands);
    } else if (team.leads()) {
      scale_only(operands);
    }
  }

  void scale_only(const GemmOperands& operands) const {
    for (int64_t row = 0; row < gemm.batch * gemm.m; ++row) {
      float* out = operands.c + row / gemm.m * operands.c_step + row % gemm.m * operands.ldc;
      for (int64_t j = 0; j < gemm.n; ++j) {
        out[j] = (operands.beta != 0 ? operands.beta * out[j] : 0) + (operands.bias != nullptr ? operands.bias[j] : 0);
      }
    }
  }

  GemmDescription gemm;
  GemmArray a = gemm.a == MatrixForm::plain ? GemmArray('a', gemm.m, gemm.k, gemm.lda, gemm.batch, gemm.stride_a)
                                            : GemmArray('a', gemm.k, gemm.m, gemm.lda, gemm.batch, gemm.stride_a);
  GemmArray b = b_operand(gemm.b, gemm.n, gemm.k, gemm.ldb, gemm.batch, gemm.stride_b);
  GemmArray c{'c', gemm.m, gemm.n, gemm.ldc, gemm.batch, gemm.stride_c};
  Isa isa;
  Choice choice;
  CallCounter calls{choice.problem};
  BlockedGemm blocked{isa, choice.problem, choice.config};
};

GemmPlan::GemmPlan(const Context& context, const GemmDescription& description, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(context, description, options)) {}

GemmPlan GemmPlan::cached(const Context& context, const GemmDescription& description, const PlanOptions& options) {
  const auto& [m, n, k, a, b, lda, ldb, ldc, batch, stride_a, stride_b, stride_c] = description;
  return cached_plan(
      context, PlanKey("gemm", m, n, k, a, b, lda, ldb, ldc, batch, stride_a, stride_b, stride_c, options),
      [&] { return GemmPlan(context, description, options); }, [](const GemmPlan&) { return sizeof(Impl); });
}

void GemmPlan::run(std::span<const float> a, std::span<const float> b, std::span<float> c, const GemmScaling& scaling,
                   const LentThread& thread) const {
  if (impl_->gemm.b == MatrixForm::packed) reject("gemm: this plan takes b as a PackedMatrix");
  impl_->run(a, impl_->b.strided(b.data(), impl_->gemm.b == MatrixForm::transposed), impl_->b.step(),
             impl_->b.within(b), c, scaling, thread);
}

void GemmPlan::run(std::span<const float> a, const PackedMatrix& b, std::span<float> c, const GemmScaling& scaling,
                   const LentThread& thread) const {
  const GemmDescription& gemm = impl_->gemm;
  const PackedMatrix::Impl& packed = *b.impl_;
  if (gemm.b != MatrixForm::packed)
    reject("gemm: this plan takes a {} b; make one with MatrixForm::packed", to_string(gemm.b));
  if (packed.n != gemm.n || packed.k != gemm.k) {
    reject("gemm: the plan is for n={},k={}; the PackedMatrix has n={},k={}", gemm.n, gemm.k, packed.n, packed.k);
  }
  if (packed.isa != impl_->isa)
    reject("gemm: b was packed for {}, and the plan runs {}", to_string(packed.isa), to_string(impl_->isa));
  impl_->run(a, {packed.panels.as<float>(), packed.stride, 0}, 0, {}, c, scaling, thread);
}

int64_t GemmPlan::scratch_bytes() const { return impl_->blocked.scratch_bytes(); }
const Choice& GemmPlan::choice() const { return impl_->choice; }

}  // namespace tftune
