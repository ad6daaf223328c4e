// What comes before and after the pieces of attention: the map of the mask, and the joining of the keys' parts.
#include "softmax.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

void map_mask(const AttentionCall& call, int64_t sequence, int64_t head, Range queries) {
  const int64_t plane = sequence * call.map.heads + head, granules = call.granules();
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const std::byte* const row = call.mask.row(sequence, head, query);
    bool biased = false;
    for (int64_t granule = 0; granule < granules; ++granule) {
      const MaskGranule mask(call, row, granule);
      call.map.visible[(plane * granules + granule) * call.queries + query] = mask.visible;
      biased |= mask.biased;
    }
    call.map.biased[plane * call.queries + query] = biased;
  }
}

void join_parts(const AttentionCall& call, int64_t sequence, int64_t query, Range heads) {
  const Floats d;
  const int64_t width = padded(call.value_head), stride = partial_floats(call.value_head);
  alignas(64) float values[max_head_width];
  for (int64_t head = heads.begin; head < heads.end; ++head) {
    const float* const partials = partials_of(call, sequence, head, query);
    RowSums row{sequence, head, query, values, -FLT_MAX, 0};
    for (int64_t part = 0; part < call.parts; ++part)
      row.reference = std::max(row.reference, partials[part * stride + width]);
    std::fill_n(values, width, 0.F);
    for (const float* part = partials; part < partials + call.parts * stride; part += stride) {
      const float weight = power_of_two(part[width] - row.reference);
      row.weights += weight * part[width + 1];
      for (int64_t at = 0; at < width; at += lanes)
        hn::Store(hn::MulAdd(hn::Load(d, part + at), hn::Set(d, weight), hn::Load(d, values + at)), d, values + at);
    }
    write_row(call, row);
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::AttentionSteps tftune::attention_steps<tftune::this_isa>() {
  return {map_mask, join_parts};
}
