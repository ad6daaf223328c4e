#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/indexing.hpp"

namespace tftune::test {
namespace {

/// Calls visit(index) for each index of the shape, in row-major order.
void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  for (Extents index(shape.size());;) {
    visit(index);
    size_t axis = shape.size();
    while (axis > 0 && ++index[axis - 1] == shape[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}

int64_t flat_index(const Extents& shape, const Extents& index) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

/// Far outside any operand, an index's exact value no longer matters.
int64_t index_value(DType dtype, uint64_t bits) {
  const double value = dtype == DType::i32   ? static_cast<int32_t>(bits)
                       : dtype == DType::i64 ? static_cast<double>(static_cast<int64_t>(bits))
                                             : static_cast<double>(bits);
  return static_cast<int64_t>(std::clamp(value, -1e9, 1e9));
}

template <class T, class Bits>
uint64_t combine_as(Combiner combiner, uint64_t old_bits, uint64_t new_bits) {
  using Arithmetic = std::conditional_t<std::is_integral_v<T>, Bits, T>;
  const auto as = []<class U>(U, uint64_t bits) { return std::bit_cast<U>(static_cast<Bits>(bits)); };
  if (combiner == Combiner::add) return std::bit_cast<Bits>(as(Arithmetic(), old_bits) + as(Arithmetic(), new_bits));
  if (combiner == Combiner::mul) return std::bit_cast<Bits>(as(Arithmetic(), old_bits) * as(Arithmetic(), new_bits));
  const T old = as(T(), old_bits);
  const T update = as(T(), new_bits);
  if (combiner == Combiner::replace) return new_bits;
  const bool old_is_less = old == update ? std::signbit(static_cast<double>(old)) : old < update;
  return old_is_less == (combiner == Combiner::min) ? old_bits : new_bits;
}

uint64_t combine_bits(DType dtype, Combiner combiner, uint64_t old, uint64_t update) {
  constexpr std::array by_type{combine_as<float, uint32_t>,    combine_as<double, uint64_t>,
                               combine_as<int32_t, uint32_t>,  combine_as<int64_t, uint64_t>,
                               combine_as<uint32_t, uint32_t>, combine_as<uint64_t, uint64_t>};
  return by_type[static_cast<int>(dtype)](combiner, old, update);
}

/// A dynamic slice or update is a gather or a clamped replacement with one index vector.
IndexingCase as_gather_or_scatter(IndexingCase given) {
  if (!given.op.starts_with("dynamic")) return given;
  given.op = given.op == "dynamic_slice" ? "gather" : "scatter";
  given.index_map.resize(given.operand.shape.size());
  std::iota(given.index_map.begin(), given.index_map.end(), 0);
  given.offset_dims = given.index_map;
  given.combiner = Combiner::replace;
  given.clamp = true;
  return given;
}

/// Puts each of `window` at its place among `batch`.
Extents interleaved(Extents batch, const Extents& window, const Extents& places) {
  for (size_t axis = 0; axis < window.size(); ++axis) batch.insert(batch.begin() + places[axis], window[axis]);
  return batch;
}

/// A tensor in memory of exactly its span, off any vector boundary, with a marker in the gaps.
struct PlacedTensor {
  PlacedTensor(const BitsTensor& tensor, Arrangement arrangement, std::mt19937_64& random)
      : size(size_of(tensor.dtype)), layout{tensor.shape, Extents(tensor.shape.size())} {
    const bool shuffled = arrangement == Arrangement::shuffled;
    Extents order(tensor.shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (arrangement == Arrangement::column_major) std::ranges::reverse(order);
    if (shuffled && random() % 2 == 0) std::ranges::shuffle(order, random);
    int64_t span = 1;
    for (const int64_t axis : order) {
      const int64_t stride = span + (shuffled && random() % 4 == 0 ? 1 : 0);
      const int64_t reach = stride * std::max<int64_t>(tensor.shape[axis] - 1, 0);
      const bool backwards = shuffled && random() % 4 == 0;
      layout.strides[axis] = backwards ? -stride : stride;
      origin += backwards ? reach : 0;
      span += reach;
    }
    lead = size * static_cast<int64_t>(random() % 4);
    storage.assign(lead + (tensor.bits.empty() ? 0 : span * size), std::byte{0x5A});
    store(tensor);
  }

  void store(const BitsTensor& tensor) {
    const uint64_t* bits = tensor.bits.data();
    for_each_index(layout.shape, [&](const Extents& index) {
      const int64_t place = std::inner_product(index.begin(), index.end(), layout.strides.begin(), origin);
      std::memcpy(&storage[lead + place * size], bits++, size);
    });
  }

  std::span<std::byte> memory() { return std::span(storage).subspan(lead); }

  int64_t size;
  TensorLayout layout;
  int64_t origin = 0;
  int64_t lead = 0;
  std::vector<std::byte> storage;
};

}  // namespace

BitsTensor reference_result(const IndexingCase& any) {
  const IndexingCase given = as_gather_or_scatter(any);
  const bool gather = given.op == "gather";
  const Extents& extents = given.operand.shape;
  const int64_t vector_dim = given.index_vector_dim;
  const bool explicit_vector = vector_dim < std::ssize(given.indices.shape);
  Extents batch_shape = given.indices.shape;
  if (explicit_vector) batch_shape.erase(batch_shape.begin() + vector_dim);
  Extents sizes(extents.size(), 1);
  Extents window_shape;
  Extents window_dims;
  for (int64_t dim = 0; dim < std::ssize(extents); ++dim) {
    if (std::ranges::count(given.collapsed_dims, dim) + std::ranges::count(given.operand_batching_dims, dim) > 0)
      continue;
    sizes[dim] = gather ? given.slice_sizes[dim] : given.updates.shape[given.offset_dims[window_dims.size()]];
    window_shape.push_back(sizes[dim]);
    window_dims.push_back(dim);
  }
  const Extents slices_shape = interleaved(batch_shape, window_shape, given.offset_dims);
  BitsTensor result = gather ? BitsTensor{given.operand.dtype, slices_shape} : given.operand;
  if (gather) for_each_index(slices_shape, [&](const Extents&) { result.bits.push_back(0); });

  for_each_index(batch_shape, [&](const Extents& batch) {
    Extents in_indices = batch;
    if (explicit_vector) in_indices.insert(in_indices.begin() + vector_dim, 0);
    Extents start(extents.size());
    for (size_t value = 0; value < given.index_map.size(); ++value) {
      if (explicit_vector) in_indices[vector_dim] = static_cast<int64_t>(value);
      const int64_t dim = given.index_map[value];
      start[dim] = index_value(given.indices.dtype, given.indices.bits[flat_index(given.indices.shape, in_indices)]);
      if (gather || given.clamp) start[dim] = std::max<int64_t>(0, std::min(start[dim], extents[dim] - sizes[dim]));
    }
    for (size_t pair = 0; pair < given.operand_batching_dims.size(); ++pair) {
      start[given.operand_batching_dims[pair]] = in_indices[given.indices_batching_dims[pair]];
    }
    for_each_index(window_shape, [&](const Extents& within) {
      Extents index = start;
      for (size_t axis = 0; axis < within.size(); ++axis) index[window_dims[axis]] += within[axis];
      if (!std::ranges::equal(index, extents, [](int64_t at, int64_t extent) { return at >= 0 && at < extent; }))
        return;
      const int64_t in_operand = flat_index(extents, index);
      const int64_t in_slices = flat_index(slices_shape, interleaved(batch, within, given.offset_dims));
      if (gather) {
        result.bits[in_slices] = given.operand.bits[in_operand];
      } else {
        uint64_t& element = result.bits[in_operand];
        element = combine_bits(result.dtype, given.combiner, element, given.updates.bits[in_slices]);
      }
    });
  });
  return result;
}

bool gives(const Context& context, const IndexingCase& given, const BitsTensor& expected, Arrangement arrangement,
           const Config& config, std::mt19937_64& random) {
  const auto [dtype, index_dtype] = std::pair(given.operand.dtype, given.indices.dtype);
  const bool writes = given.op == "scatter" || given.op == "dynamic_update_slice";
  PlacedTensor operand(given.operand, arrangement, random);
  PlacedTensor indices(given.indices, given.op.starts_with("dynamic") ? Arrangement::row_major : arrangement, random);
  PlacedTensor updates(writes ? given.updates : given.operand, arrangement, random);
  PlacedTensor separate(expected, arrangement, random);
  std::ranges::fill(separate.storage, std::byte{0x5A});
  PlacedTensor& out = writes && arrangement == Arrangement::shuffled && random() % 2 == 0 ? operand : separate;
  PlacedTensor wanted = out;
  wanted.store(expected);
  const PlanOptions options{.config = config};
  if (given.op == "gather") {
    GatherPlan(context,
               {dtype, index_dtype, operand.layout, indices.layout, given.offset_dims, given.collapsed_dims,
                given.operand_batching_dims, given.indices_batching_dims, given.index_map, given.index_vector_dim,
                given.slice_sizes, out.layout},
               options)
        .run(operand.memory(), indices.memory(), out.memory());
  } else if (given.op == "scatter") {
    ScatterPlan(context,
                {given.combiner, dtype, index_dtype, operand.layout, indices.layout, updates.layout, given.offset_dims,
                 given.collapsed_dims, given.operand_batching_dims, given.indices_batching_dims, given.index_map,
                 given.index_vector_dim, given.clamp, out.layout},
                options)
        .run(operand.memory(), indices.memory(), updates.memory(), out.memory());
  } else if (writes) {
    DynamicUpdateSlicePlan(context, {dtype, index_dtype, operand.layout, updates.layout, out.layout}, options)
        .run(operand.memory(), updates.memory(), indices.memory(), out.memory());
  } else {
    DynamicSlicePlan(context, {dtype, index_dtype, operand.layout, given.slice_sizes, out.layout}, options)
        .run(operand.memory(), indices.memory(), out.memory());
  }
  return out.storage == wanted.storage;
}

}  // namespace tftune::test
