// What the tunables of the matrix products and of attention share.
#pragma once

#include <exception>

#include "base/threads.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {

Problem product_problem(Problem base, int64_t m, int64_t n, int64_t k);

/// A block size's values from `candidates`, up to the first that covers the whole extent.
Knob block_knob(const char* name, std::initializer_list<int64_t> candidates, int64_t extent);

/// mc, nc and kc as given, then threads and split.
std::vector<Knob> product_space(const Machine& machine, const Problem& problem, std::vector<Knob> knobs);

/// The usual rule of thumb: all cores from a threshold (rows for a GEMV, batch for a GEMM) that falls as cores grow.
int rule_of_thumb_threads(const CpuInfo& cpu, const Problem& problem);

/// Keeps that fraction of one dimension, but at least `least`. The fraction becomes what others must still give up.
void cut_dimension(Problem& part, double& fraction, const char* name, int64_t least, int64_t granule);

/// Fewer columns, and only then fewer rows, since m and k decide which tile and which blocks win.
Problem slice_product(const Problem& problem, double fraction, int64_t k_granule);

/// Says where an output still holds NaN.
std::optional<std::string> find_poison(std::span<const float> output, int64_t n);

/// `copies` results of `pack`. Where there are many, each is small, and the threads share them out.
template <class Packed, class Pack>
std::vector<std::optional<Packed>> pack_copies(int64_t copies, int threads, const Pack& pack) {
  std::vector<std::optional<Packed>> packed(copies);
  std::vector<std::exception_ptr> failures(threads);
  parallel(copies >= threads ? threads : 1, [&](int thread, int team) {
    try {
      for (int64_t copy = thread; copy < copies; copy += team) packed[copy] = pack();
    } catch (...) {
      failures[thread] = std::current_exception();
    }
  });
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return packed;
}

}  // namespace tftune
