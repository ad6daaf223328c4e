#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "support/indexing.hpp"

namespace tftune::test {
namespace {

class CaseMaker {
 public:
  explicit CaseMaker(std::mt19937_64& random) : random_(random) {}

  IndexingCase make(const std::string& op) {
    made_ = {.op = op, .combiner = static_cast<Combiner>(below(5)), .clamp = below(2) == 0};
    made_.operand.dtype = made_.updates.dtype = static_cast<DType>(below(6));
    made_.indices.dtype = static_cast<DType>(2 + below(4));
    Extents& extents = made_.operand.shape;
    extents.resize(below(12) == 0 ? 0 : 1 + below(4));
    for (int64_t& extent : extents) extent = 1 + below(4);
    // One axis is long enough for whole vectors and a tail.
    if (!extents.empty() && below(3) > 0)
      extents[below(2) == 0 ? extents.size() - 1 : below(extents.size())] = 5 + below(66);
    for (const int64_t extent : extents) {
      made_.slice_sizes.push_back(below(2) == 0 ? extent : below(40) == 0 ? 0 : 1 + below(extent));
    }
    if (op.starts_with("dynamic")) {
      made_.indices.shape = {std::ssize(extents)};
      made_.updates.shape = made_.slice_sizes;
    } else {
      add_dimension_numbers();
    }
    fill(made_.operand, [&] { return element(); });
    fill(made_.updates, [&] { return element(); });
    fill(made_.indices, [&] { return index(); });
    return made_;
  }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  void add_dimension_numbers() {
    const Extents& extents = made_.operand.shape;
    // The axes of the indices, each with the operand's axis that it is paired with, or -1.
    std::vector<std::pair<int64_t, int64_t>> batch;
    Extents window;
    for (int64_t dim = 0; dim < std::ssize(extents); ++dim) {
      const int64_t role = below(6);
      if (role == 0) {
        batch.emplace_back(extents[dim], dim);
      } else if (role < 3) {
        made_.collapsed_dims.push_back(dim);
      }
      role < 3 ? void(made_.slice_sizes[dim] = 1) : window.push_back(made_.slice_sizes[dim]);
      if (role > 0 && below(4) < (role < 3 ? 3 : 2)) made_.index_map.push_back(dim);
    }
    for (int64_t more = below(8) == 0 ? 0 : 1 + below(2); more > 0; --more) {
      batch.emplace_back(below(40) == 0 ? 0 : 1 + below(more > 1 ? 3 : window.empty() ? 60 : 9), -1);
    }
    std::ranges::shuffle(batch, random_);
    std::ranges::shuffle(made_.index_map, random_);
    const bool implicit = made_.index_map.size() == 1 && below(2) == 0;
    made_.index_vector_dim = implicit ? std::ssize(batch) : below(batch.size() + 1);
    for (int64_t axis = 0; axis < std::ssize(batch); ++axis) {
      made_.indices.shape.push_back(batch[axis].first);
      if (batch[axis].second < 0) continue;
      const auto place = std::ranges::lower_bound(made_.operand_batching_dims, batch[axis].second) -
                         made_.operand_batching_dims.begin();
      made_.operand_batching_dims.insert(made_.operand_batching_dims.begin() + place, batch[axis].second);
      made_.indices_batching_dims.insert(made_.indices_batching_dims.begin() + place,
                                         axis + (axis >= made_.index_vector_dim ? 1 : 0));
    }
    made_.updates.shape = made_.indices.shape;
    if (!implicit) {
      made_.indices.shape.insert(made_.indices.shape.begin() + made_.index_vector_dim, std::ssize(made_.index_map));
    }
    Extents places(batch.size() + window.size());
    std::iota(places.begin(), places.end(), 0);
    if (below(2) == 0) std::ranges::shuffle(places, random_);
    made_.offset_dims.assign(places.end() - std::ssize(window), places.end());
    std::ranges::sort(made_.offset_dims);
    for (size_t axis = 0; axis < window.size(); ++axis) {
      made_.updates.shape.insert(made_.updates.shape.begin() + made_.offset_dims[axis], window[axis]);
    }
  }

  template <class Value>
  static void fill(BitsTensor& tensor, const Value& value) {
    tensor.bits.resize(std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies()));
    for (uint64_t& bits : tensor.bits) bits = size_of(tensor.dtype) == 4 ? static_cast<uint32_t>(value()) : value();
  }

  /// Floating-point values round differently in each order, and integers overflow.
  uint64_t element() {
    const DType dtype = made_.operand.dtype;
    if (dtype != DType::f32 && dtype != DType::f64) return random_();
    return bits_of(dtype, below(16) == 0 ? (below(2) == 0 ? 0.0 : -0.0) : std::sin(below(1000000)) * 2);
  }

  uint64_t index() {
    constexpr int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, -1, int64_t{1} << 32, int64_t{1} << 61};
    const int64_t kind = below(20);
    return kind == 0 ? extremes[below(7)] : kind < 3 ? -below(20) : kind < 7 ? below(60) : below(3);
  }

  std::mt19937_64& random_;
  IndexingCase made_;
};

}  // namespace

uint64_t bits_of(DType dtype, const Json& number) {
  if (dtype == DType::f32) return std::bit_cast<uint32_t>(number.get<float>());
  if (dtype == DType::f64) return std::bit_cast<uint64_t>(number.get<double>());
  return size_of(dtype) == 4 ? number.get<uint32_t>() : number.get<uint64_t>();
}

BitsTensor tensor_from(const Json& json) {
  const std::string dtype = json.at("dtype");
  BitsTensor tensor{parse_dtype(dtype == "u8" ? "u32" : dtype), json.at("shape").get<Extents>()};
  for (const Json& value : json.at("values")) tensor.bits.push_back(bits_of(tensor.dtype, value));
  return tensor;
}

IndexingCase case_from(const Json& json) {
  const Json& attributes = json.at("attributes");
  const auto list = [&](const char* gather_name, const char* scatter_name) {
    return attributes.value(gather_name, attributes.value(scatter_name, Extents()));
  };
  return {.op = json.at("op"),
          .operand = tensor_from(json.at("operand")),
          .indices = tensor_from(json.at("indices")),
          .updates = json.contains("updates") ? tensor_from(json.at("updates")) : BitsTensor(),
          .offset_dims = list("offset_dims", "update_window_dims"),
          .collapsed_dims = list("collapsed_slice_dims", "inserted_window_dims"),
          .operand_batching_dims = list("operand_batching_dims", "input_batching_dims"),
          .indices_batching_dims = list("start_indices_batching_dims", "scatter_indices_batching_dims"),
          .index_map = list("start_index_map", "scatter_dims_to_operand_dims"),
          .index_vector_dim = attributes.value("index_vector_dim", 0),
          .slice_sizes = attributes.value("slice_sizes", Extents()),
          .combiner = parse_combiner(attributes.value("combiner", "replace")),
          .clamp = attributes.value("clamp", false)};
}

IndexingCase random_case(const std::string& op, std::mt19937_64& random) { return CaseMaker(random).make(op); }

}  // namespace tftune::test
