// Cases for the four indexing ops, a reference that follows StableHLO's specification element by element, and a way to
// run a case on tensors of any layout.
#pragma once

#include <random>

#include "base/json.hpp"
#include "tftune/indexing.hpp"

namespace tftune::test {

using Extents = std::vector<int64_t>;

/// Row-major. Each element is its bits, zero-extended.
struct BitsTensor {
  DType dtype = DType::f32;
  Extents shape{};
  std::vector<uint64_t> bits{};
};

uint64_t bits_of(DType dtype, const Json& number);

/// The lists have gather's names, whatever the op.
struct IndexingCase {
  std::string op{};
  BitsTensor operand{};
  BitsTensor indices{};
  BitsTensor updates{};
  Extents offset_dims{};
  Extents collapsed_dims{};
  Extents operand_batching_dims{};
  Extents indices_batching_dims{};
  Extents index_map{};
  int64_t index_vector_dim = 0;
  Extents slice_sizes{};
  Combiner combiner = Combiner::replace;
  bool clamp = false;
};

/// From the format of tests/fixtures/indexing.json.
BitsTensor tensor_from(const Json& json);
IndexingCase case_from(const Json& json);

IndexingCase random_case(const std::string& op, std::mt19937_64& random);

BitsTensor reference_result(const IndexingCase& given);

enum class Arrangement { row_major, column_major, shuffled };

/// Whether the op gives exactly `expected`, and leaves the gaps in its output alone. Shuffled tensors have their axes
/// in any order, with gaps and negative strides; a shuffled update works in place half of the time.
bool gives(const Context& context, const IndexingCase& given, const BitsTensor& expected, Arrangement arrangement,
           const Config& config, std::mt19937_64& random);

}  // namespace tftune::test
