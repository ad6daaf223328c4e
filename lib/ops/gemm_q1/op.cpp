#include "ops/matmul/op.hpp"

#include "ops/list.hpp"
#include "ops/product/product.hpp"

namespace tftune {
namespace {

class GemmQ1Op final : public PackedProductOp {
 public:
  GemmQ1Op()
      : PackedProductOp(
            {.name = "gemm_q1",
             .summary = "Y[m,n] = X[m,k] * W[n,k] transposed + bias, with 1-bit Q1_0 weights; k is a multiple of 128",
             .devices = {"cpu"},
             .dtypes = {"f32"},
             .dimensions = product_dimensions(),
             .attributes = {},
             .knobs = product_knobs("the register tile, rows of X x rows of W; vnni_ tiles need AVX-512 VNNI")}) {}

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    return describe_product({}, {}, choose, [](int64_t m, const std::string& tile) {
      return m > 1 && tile.find("1x") == std::string::npos;
    });
  }
};

}  // namespace

const Op& gemm_q1_op() {
  static const GemmQ1Op op;
  return op;
}

}  // namespace tftune
