// How a matrix product is cut into pieces for a team of threads, and the knobs that say so. Both products use it.
#pragma once

#include "core/op.hpp"

namespace tftune {

/// The knobs that both matrix products have, clipped to the problem.
struct Blocking {
  int64_t mc;
  int64_t nc;
  int64_t kc;
  int threads;
  int64_t row_parts;      ///< Each product's rows are cut into this many parts,
  int64_t column_blocks;  ///< and its columns into this many blocks of whole tiles, at most nc wide.

  struct Granules {
    int64_t mr, nr, k;
    /// What it costs a thread to read one more row of A, as a multiple of one more column of B.
    double row_cost;
  };
  Blocking(const Problem& problem, const Config& config, const Granules& granules);

  /// Pieces are numbered by product, then row part, then column block, so a thread's own run shares its rows.
  struct Piece {
    int64_t product;
    int64_t rows_id;  ///< The same for pieces that read the same rows of A.
    Range rows;
    Range columns;
  };
  int64_t pieces() const { return batch_ * row_parts * column_blocks; }
  Piece piece(int64_t index) const;

  int64_t most_rows() const { return divide_up(m_, row_parts); }

 private:
  int64_t m_, n_, batch_, nr_;
};

/// Checks mc, nc, kc and split.
std::optional<std::string> check_blocking(const Config& config, int64_t k_granule);

/// The dimensions m, n and k, and the five knobs after "microkernel".
std::vector<DimensionSpec> product_dimensions();
std::vector<KnobSpec> product_knobs(std::string microkernel_meaning);

/// Refuses a product with an operand of more than max_elements.
void check_product_size(const Problem& problem);

/// The lines of Op::describe for a product: block sizes, and where threads begin to pay.
std::vector<std::string> describe_product(Problem base, const Chooser& choose);

/// The sizes at which thresholds are measured and quoted: k for a GEMV, and both n and k for a small GEMM.
constexpr int64_t ladder_k = 1024;
constexpr int64_t ladder_n = 128;

/// The least power of two from which `holds` is true all the way up to `most`, as text.
std::string crossover(int64_t most, const std::function<bool(int64_t)>& holds);

}  // namespace tftune
