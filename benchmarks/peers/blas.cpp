// MKL, OpenBLAS and BLIS through CBLAS. Only MKL can pack B beforehand.
#include "peer.hpp"

namespace tftune::peers {
namespace {

constexpr int row_major = 101;
constexpr int as_it_is = 111;
constexpr int transposed = 112;
constexpr int packed = 151;
constexpr int b_matrix = 162;

class BlasTrial final : public FloatTrial {
 public:
  BlasTrial(const Library& library, const Context& context, const Problem& problem)
      : FloatTrial(context, problem), library_(library) {}

 private:
  Product make_product(const std::string& variant) override {
    if (variant == "packed") return packed_product();
    const bool plain = variant == "plain";
    if (m == 1 && variant != "gemm") {
      const auto gemv =
          library_.function<void, int, int, int, int, float, float*, int, float*, int, float, float*, int>(
              "cblas_sgemv");
      return [=, this](int64_t copy) {
        gemv(row_major, plain ? transposed : as_it_is, plain ? k : n, plain ? n : k, 1, b(copy), plain ? n : k, a(), 1,
             0, c(), 1);
      };
    }
    const auto gemm =
        library_.function<void, int, int, int, int, int, int, float, float*, int, float*, int, float, float*, int>(
            "cblas_sgemm");
    return [=, this](int64_t copy) {
      gemm(row_major, as_it_is, plain ? as_it_is : transposed, m, n, k, 1, a(), k, b(copy), plain ? n : k, 0, c(), n);
    };
  }

  Product packed_product() {
    const auto bytes = library_.call<size_t>("cblas_sgemm_pack_get_size", b_matrix, m, n, k);
    for (int64_t copy = 0; copy < copies; ++copy) {
      packed_.emplace_back(bytes);
      library_.call<void>("cblas_sgemm_pack", row_major, b_matrix, transposed, m, n, k, 1.0F, b(copy), k,
                          packed_.back().as<float>());
    }
    const auto compute =
        library_.function<void, int, int, int, int, int, int, float*, int, float*, int, float, float*, int>(
            "cblas_sgemm_compute");
    return [=, this](int64_t copy) {
      compute(row_major, as_it_is, packed, m, n, k, a(), k, packed_[copy].as<float>(), k, 0, c(), n);
    };
  }

  const Library& library_;
  std::vector<Buffer> packed_;
};

}  // namespace

std::unique_ptr<Trial> open_blas(const Library& library, const Context& context, const Problem& problem) {
  return std::make_unique<BlasTrial>(library, context, problem);
}

}  // namespace tftune::peers
