// tftune-peer (blas | onednn | ggml) LIBRARY.so serves the worker protocol of tune/worker/worker.hpp.
#include "peer.hpp"

#include <cmath>

#include "ops/product/tune/space.hpp"
#include "tune/worker/worker.hpp"

namespace tftune::peers {

FloatTrial::FloatTrial(const Context& context, const Problem& problem)
    : m(dimension(problem, "m")),
      n(dimension(problem, "n")),
      k(dimension(problem, "k")),
      copies(rotation_copies(context.cpu(), problem, 4.0 * n * k)),
      a_(4L * m * k),
      b_(4L * copies * n * k),
      c_(4L * m * n) {
  fill_random({a(), static_cast<size_t>(a_.bytes() / 4)}, 1, -1, 1, problem.threads);
  fill_random({b(0), static_cast<size_t>(b_.bytes() / 4)}, 2, -1, 1, problem.threads);
}

const FloatTrial::Product& FloatTrial::product(const Config& config) {
  if (!products_.contains(config)) products_[config] = make_product(text_knob(config, "variant"));
  return products_[config];
}

Timer FloatTrial::prepare(const Config& config) {
  return wall_timer([this, &run = product(config)] { run(turn_++ % copies); });
}

std::optional<std::string> FloatTrial::check(const Config& config) {
  std::fill_n(c(), 1L * m * n, NAN);
  product(config)(0);
  const bool plain = text_knob(config, "variant") == "plain";
  for (const int64_t place : sample_indices(1L * m * n, 64)) {
    double sum = 0;
    for (int64_t at = 0; at < k; ++at)
      sum += 1.0 * a()[place / n * k + at] * b(0)[plain ? at * n + place % n : place % n * k + at];
    // Tight enough to catch a peer that multiplies in a narrower type.
    if (!(std::abs(c()[place] - sum) <= 0x1p-22 * k))
      return fmt::format("element {} is {}, not {}", place, c()[place], sum);
  }
  return find_poison({c(), static_cast<size_t>(c_.bytes() / 4)}, n);
}

}  // namespace tftune::peers

int main(int argc, char** argv) try {
  using namespace tftune::peers;
  const std::map<std::string, decltype(&open_blas)> kinds{
      {"blas", open_blas}, {"onednn", open_onednn}, {"ggml", open_ggml}};
  if (argc != 3 || !kinds.contains(argv[1])) tftune::reject("usage: tftune-peer (blas | onednn | ggml) LIBRARY.so");
  const Library library(argv[2]);
  tftune::serve_worker([&](const auto& context, const auto& problem, const auto& /*request*/) {
    return kinds.at(argv[1])(library, context, problem);
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "tftune-peer: %s\n", error.what());
  return 2;
}
