#include "ops/product/product.hpp"

#include <array>

#include "base/text.hpp"
#include "problem/thresholds.hpp"
#include "tftune/gemm.hpp"

namespace tftune {

std::optional<std::string> check_blocking(const Config& config, int64_t k_granule) {
  if (auto reason = outside_range(config, "mc", 1, 4096)) return reason;
  if (auto reason = outside_range(config, "nc", 1, 16384)) return reason;
  if (auto reason = outside_range(config, "kc", k_granule, 16384, k_granule)) return reason;
  return not_among(config, "split", {"n", "m", "mn", "m2", "m4", "m8"});
}

std::vector<DimensionSpec> product_dimensions() {
  return {{"m", "rows of the input and of the output: a model's batch"},
          {"n", "columns of the output"},
          {"k", "the length of each sum"}};
}

std::vector<KnobSpec> product_knobs(std::string microkernel_meaning) {
  return {{.name = "microkernel", .meaning = std::move(microkernel_meaning), .local = true},
          {"mc", "the block along m (block_m), at most"},
          {"nc", "the block along n (block_n), at most; also what a thread takes at a time"},
          {"kc", "the block along k (block_k), at most"},
          {"threads", "threads to use"},
          {.name = "split",
           .meaning = "threads share out columns (n), blocks of mc rows (m), the grid that reads least (mn), or a grid "
                      "of 2, 4 or 8 rows (m2, m4, m8)",
           .local = true}};
}

void check_product_size(const Problem& problem) {
  const auto extent = [&](const char* name) { return dimension(problem, name); };
  for (const auto& [rows, columns] : {std::pair("m", "k"), std::pair("n", "k"), std::pair("m", "n")}) {
    checked_elements(std::array{extent(rows), extent(columns), extent("batch")},
                     fmt::format("{}: {} times {}", problem.op, rows, columns));
  }
}

std::vector<std::string> describe_product(const Attributes& usual, const Attributes& gemv, const Chooser& choose,
                                          bool (*tiled)(int64_t m, const std::string& microkernel)) {
  const auto config_at = [&](const Attributes& attributes, int64_t m, int64_t n, int64_t k) {
    return choose({.shape = {{"m", {m}}, {"n", {n}}, {"k", {k}}}, .attributes = attributes, .cache = CacheState::cold});
  };
  const auto threaded = [&](int64_t m, int64_t n, int64_t k) {
    return int_knob(config_at(usual, m, n, k), "threads") > 1;
  };
  const auto is_gemm = [&](int64_t m) {
    return tiled(m, text_knob(config_at(gemv, m, ladder_k, ladder_k), "microkernel"));
  };
  const auto named = [](const Attributes& one) { return one.begin()->first + "=" + one.begin()->second; };
  return {fmt::format("at m=512,n=1024,k=1024, {}: {}", named(usual), to_string(config_at(usual, 512, 1024, 1024))),
          fmt::format("GEMV: threads pay from {} rows (k={})",
                      crossover(1, 16384, [&](int64_t rows) { return threaded(1, rows, ladder_k); }), ladder_k),
          fmt::format("GEMM: threads pay from a batch of {0} (n={1},k={1})",
                      crossover(1, 1024, [&](int64_t batch) { return threaded(batch, ladder_n, ladder_n); }), ladder_n),
          fmt::format("GEMV kernels give way to GEMM from a batch of {} (n=k={}, {})", crossover(1, 1024, is_gemm),
                      ladder_k, named(gemv))};
}

bool should_parallelize_gemm(const Context& context, int64_t batch, int64_t rows, int64_t k, std::string_view format) {
  Problem problem{.op = "matmul",
                  .shape = {{"m", {batch}}, {"n", {rows}}, {"k", {k}}},
                  .attributes = {{"weights", lower_case(format)}},
                  .cache = CacheState::cold};
  if (lower_case(format) == "f32") {
    problem.op = "gemm";
    problem.attributes = {{"b", "packed"}};
  }
  return int_knob(context.choose(problem).config, "threads") > 1;
}

}  // namespace tftune
