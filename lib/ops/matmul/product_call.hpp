// The state of one call of a product: its arrays, and for a mixture the order of its routes.
#pragma once

#include "ops/matmul/packed_product.hpp"

namespace tftune {

/// What the threads of one call share.
class PackedProduct::Call {
 public:
  Call(const PackedProduct& product, const PackedWeights& packed, const MatmulArrays& given, std::byte* memory)
      : w(packed), arrays(given), scratch(memory), product_(product), shape_(product.shape_) {}

  /// Readies the shared part of the scratch, and returns the number of pieces.
  int64_t start() const {
    const int64_t pieces = product_.blocking_.pieces_of_product();
    if (product_.k_parts_ > 1) std::fill_n(array<int64_t>(product_.at_.arrivals), pieces, 0);
    return (shape_.grouped() ? sort_routes() : product_.k_parts_) * pieces;
  }

  template <class Value>
  Value* array(int64_t offset) const {
    return reinterpret_cast<Value*>(scratch + offset);
  }

  Segment segment(int64_t product) const {
    return shape_.grouped() ? array<Segment>(product_.at_.segments)[product] : Segment{0, 0, shape_.m};
  }

  int64_t y_row(int64_t place) const { return shape_.grouped() ? array<int64_t>(product_.at_.order)[place] : place; }

  int64_t x_row(int64_t place) const {
    return shape_.grouped() && !shape_.x_per_route ? y_row(place) / shape_.experts_used : y_row(place);
  }

  std::byte* y_at(int64_t row, int64_t column) const {
    return arrays.y.bytes.data() + (row * shape_.ldy + column) * (shape_.y == FloatType::f32 ? 4 : 2);
  }

  /// Stores finished sums as part of a row of Y.
  void store(const float* sums, int64_t row, Range columns) const {
    const int64_t count = columns.size();
    if (shape_.y == FloatType::f32) {
      auto* const to = reinterpret_cast<float*>(y_at(row, columns.begin));
#pragma omp simd
      for (int64_t at = 0; at < count; ++at) to[at] = sums[at];
      return;
    }
    auto* const to = reinterpret_cast<uint16_t*>(y_at(row, columns.begin));
#pragma omp simd
    for (int64_t at = 0; at < count; ++at) to[at] = float_to_bf16(sums[at]);
  }

  /// All of Y, if k is 0.
  void store_bias() const {
    for (int64_t row = 0; row < shape_.y_rows(); ++row) {
      const int64_t expert = shape_.grouped() ? arrays.routes[row] : 0;
      for (int64_t column = 0; column < shape_.weights.n; ++column) {
        const float bias = arrays.bias.empty() || expert < 0 ? 0 : arrays.bias[expert * shape_.weights.n + column];
        store(&bias, row, {column, column + 1});
      }
    }
  }

  const PackedWeights& w;
  const MatmulArrays arrays;
  std::byte* const scratch;

 private:
  /// Orders the routes by expert, and cuts them into segments, of which it returns the number.
  int64_t sort_routes() const {
    const int64_t experts = shape_.weights.experts;
    int64_t* const places = array<int64_t>(product_.at_.counts);
    std::fill_n(places, experts, 0);
    for (const int32_t route : arrays.routes) {
      if (route >= 0) ++places[route];
    }
    int64_t count = 0;
    for (int64_t expert = 0, first = 0; expert < experts; ++expert) {
      const int64_t rows = std::exchange(places[expert], first);
      const bool is_ours = rows >= product_.expert_rows_.begin && rows < product_.expert_rows_.end;
      const int64_t parts = is_ours ? divide_up(rows, product_.segment_rows_) : 0;
      for (int64_t index = 0; index < parts; ++index) {
        const Range part = even_part(rows, parts, index);
        array<Segment>(product_.at_.segments)[count++] = {expert, first + part.begin, part.size()};
      }
      first += rows;
    }
    for (int64_t row = 0; row < std::ssize(arrays.routes); ++row) {
      if (arrays.routes[row] >= 0) {
        array<int64_t>(product_.at_.order)[places[arrays.routes[row]]++] = row;
      } else {
        std::fill(y_at(row, 0), y_at(row, shape_.weights.n), std::byte{});
      }
    }
    return count;
  }

  const PackedProduct& product_;
  const ProductShape& shape_;
};

}  // namespace tftune
