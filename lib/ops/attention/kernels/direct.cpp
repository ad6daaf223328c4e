// Attention for few rows, which waits for memory. It lists the keys of a block that a query sees, so that it never
// reads another, and takes four of them at a time through all heads. That is the order in which llama.cpp stores them.
#include <bit>

#include "softmax.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int64_t quad = 4;

/// The most heads of a group that share one decoding of a key. Each takes four registers. Scalar code would only
/// take longer to compile.
constexpr int64_t most_shared_heads = lanes == 1 ? 1 : vector_registers(this_isa) > 16 ? 4 : 3;

/// How far ahead the cache is fetched. Further ahead, or in bursts, was a tenth slower.
constexpr int64_t fetched_ahead_bytes = 12 * 1024;

/// The keys of a block that one query sees, for heads that share a row of the mask.
struct KeyList {
  int64_t query;
  Range heads;
  int64_t count;
  int32_t* cache_rows;  ///< The last is repeated up to a multiple of four.
  float* bias;
};

/// One operand's pass over a list. It adds the values into `rows`, or multiplies the keys by `rows`.
struct Sweep {
  const KeyList& list;
  const std::byte* cache;
  AttentionStrides strides;
  int64_t width, group;
  float* rows;  ///< Of the list's first head.
  float* weights;
  int64_t key_block;
  const KeyList& next;

  /// The rows of four keys, which this list or the next has from `place` on.
  const int32_t* quad_at(int64_t place) const {
    const int64_t end = round_up(list.count, quad);
    if (place < end) return list.cache_rows + place;
    return place - end < next.count ? next.cache_rows + (place - end) : list.cache_rows + (end - quad);
  }
};

using QuadRows = const std::byte* [quad];

#if HWY_TARGET != HWY_SCALAR
template <class Tag>
HWY_INLINE void store_folded(Tag tag, hn::Vec<Tag> sums, float* to) {
  if constexpr (hn::MaxLanes(tag) == quad) {
    hn::Store(sums, tag, to);
  } else {
    const hn::Half<Tag> half;
    store_folded(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)), to);
  }
}
#endif

/// The sum of each vector's lanes.
HWY_INLINE void store_sums(const FloatVector (&sums)[quad], float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t key = 0; key < quad; ++key) to[key] = sums[key].raw;
#else
  const Floats d;
  const auto zip_add = [d](FloatVector one, FloatVector other) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, one, other), hn::InterleaveUpper(d, one, other));
  };
  store_folded(d, zip_add(zip_add(sums[0], sums[2]), zip_add(sums[1], sums[3])), to);
#endif
}

/// Meanwhile it fetches the first `fetched` bytes of the rows `ahead`.
template <CacheType type, bool values, int64_t heads>
HWY_INLINE void multiply_quad(const QuadRows& cached, const QuadRows& ahead, int64_t fetched, int64_t width,
                              float* rows, float* weights, int64_t key_block) {
  using Step = RowStep<type>;
  const Floats d;
  const int64_t stride = padded(width);
  FloatVector held[heads][quad];  // The weights of values, or the sums of keys.
  TFTUNE_UNROLL
  for (int64_t i = 0; i < heads * quad; ++i)
    held[i / quad][i % quad] = values ? hn::Set(d, weights[i / quad * key_block + i % quad]) : hn::Zero(d);
  for (int64_t first = 0, offset = 0; first < width; first += Step::width, offset += Step::bytes) {
    Step steps[quad];
    TFTUNE_UNROLL
    for (int64_t key = 0; key < quad; ++key) steps[key].open(cached[key] + offset);
    if (offset % cache_line_bytes < Step::bytes && offset < fetched) {
      TFTUNE_UNROLL
      for (const std::byte* row : ahead) prefetch(row, offset);
    }
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < Step::width; at += lanes) {
      FloatVector row[heads];
      TFTUNE_UNROLL
      for (int64_t head = 0; head < heads; ++head) row[head] = hn::Load(d, rows + head * stride + first + at);
      TFTUNE_UNROLL
      for (int64_t key = 0; key < quad; ++key) {
        const FloatVector numbers = steps[key][at];
        TFTUNE_UNROLL
        for (int64_t head = 0; head < heads; ++head) {
          if constexpr (values) row[head] = hn::MulAdd(numbers, held[head][key], row[head]);
          if constexpr (!values) held[head][key] = hn::MulAdd(numbers, row[head], held[head][key]);
        }
      }
      TFTUNE_UNROLL
      for (int64_t head = 0; head < (values ? heads : 0); ++head)
        hn::Store(row[head], d, rows + head * stride + first + at);
    }
  }
  TFTUNE_UNROLL
  for (int64_t head = 0; head < (values ? 0 : heads); ++head) store_sums(held[head], weights + head * key_block);
}

template <CacheType type, bool values>
void sweep(const Sweep& given) {
  const Sweep s = given;
  const Range heads = s.list.heads;
  const int64_t first_kv = heads.begin / s.group, group = std::min(s.group, heads.size());
  const int64_t kv_heads = heads.size() / group, bytes = row_bytes(type, s.width);
  const int64_t distance = std::min(round_up(divide_up(fetched_ahead_bytes, kv_heads * bytes), quad), s.key_block);
  const std::byte* const cache = s.cache + first_kv * s.strides.head;
  for (int64_t first = 0; first < s.list.count; first += quad) {
    const int32_t* const later = s.quad_at(first + distance);
    int64_t later_key = 0, later_kv = 0;
    for (int64_t kv = 0, head = 0; kv < kv_heads; ++kv) {
      QuadRows cached, ahead;
      TFTUNE_UNROLL
      for (int64_t key = 0; key < quad; ++key) {
        cached[key] = cache + kv * s.strides.head + s.list.cache_rows[first + key] * s.strides.token;
        // Rows are fetched in the order of their addresses.
        if (s.strides.head > s.strides.token) later_key = key, later_kv = kv;
        ahead[key] = cache + later_kv * s.strides.head + later[later_key] * s.strides.token;
        if (++later_kv == kv_heads) ++later_key, later_kv = 0;
      }
      for (int64_t left = group, taken = 0; left > 0; left -= taken, head += taken) {
        taken = left == most_shared_heads + 1 ? left / 2 : std::min(left, most_shared_heads);
        const auto multiply = [&]<int64_t count>() HWY_ATTR {
          if constexpr (count <= most_shared_heads)
            multiply_quad<type, values, count>(cached, ahead, left == group ? bytes : 0, s.width,
                                               s.rows + head * padded(s.width), s.weights + head * s.key_block + first,
                                               s.key_block);
        };
        if (taken == 1) multiply.template operator()<1>();
        if (taken == 2) multiply.template operator()<2>();
        if (taken == 3) multiply.template operator()<3>();
        if (taken == 4) multiply.template operator()<4>();
      }
    }
  }
}

template <bool values>
void sweep(CacheType type, const Sweep& pass) {
  using enum CacheType;
  static constexpr void (*sweeps[])(const Sweep&){sweep<f16, values>, sweep<bf16, values>, sweep<f32, values>,
                                                  sweep<q8_0, values>, sweep<q4_0, values>};
  sweeps[static_cast<int>(type)](pass);
}

class DirectPiece {
 public:
  DirectPiece(const AttentionCall& call, int64_t queries, int64_t kv_heads, std::byte* scratch)
      : memory(scratch), call_(call), heads_(kv_heads * call.group), rows_(queries * heads_) {
    for (KeyList& list : lists_) {
      list.cache_rows = memory.take<int32_t>(call.key_block);
      list.bias = memory.take<float>(call.key_block);
    }
  }

  void run(const AttentionPiece& piece) {
    piece_ = piece;
    const int64_t first_head = piece.kv_heads.begin * call_.group, width = padded(call_.value_head);
    for (int64_t row = 0; row < rows_; ++row) {
      decode_query(call_, piece.sequence, first_head + row % heads_, piece.queries.begin + row / heads_,
                   q_ + row * padded(call_.head));
    }
    std::fill_n(values_, rows_ * width, 0.F);
    std::fill_n(references_, rows_, -FLT_MAX);
    std::fill_n(sums_, rows_, 0.F);

    // Each list is made before the one before it is used, so that its keys can be fetched meanwhile.
    auto& [current, next] = lists_;
    const int64_t block = call_.key_block / granule_keys, sharing = call_.map.heads > 1 ? 1 : heads_;
    for (int64_t granule = piece.granules.begin; granule < piece.granules.end; granule += block) {
      for (int64_t row = 0; row < rows_; row += sharing) {
        next.query = piece.queries.begin + row / heads_;
        next.heads = {first_head + row % heads_, first_head + row % heads_ + sharing};
        list_keys({granule, std::min(granule + block, piece.granules.end)}, next);
        if (next.count == 0) continue;
        add(current, next);
        std::swap(current, next);
      }
    }
    next.count = 0;
    add(current, next);
    for (int64_t row = 0; row < rows_; ++row) {
      finish_row(call_, piece.part,
                 {piece.sequence, first_head + row % heads_, piece.queries.begin + row / heads_, values_ + row * width,
                  references_[row], sums_[row]});
    }
  }

  ScratchCarver memory;

 private:
  void list_keys(Range granules, KeyList& list) const {
    int64_t count = 0;
    const auto append = [&](int64_t granule, uint32_t keys, const float* bias) {
      for (keys &= present_keys(call_, piece_.sequence, granule); keys != 0; keys &= keys - 1, ++count) {
        const int key = std::countr_zero(keys);
        list.cache_rows[count] = static_cast<int32_t>(call_.cache_row(piece_.sequence, granule * granule_keys + key));
        list.bias[count] = bias != nullptr ? bias[key] : 0;
      }
    };
    for (int64_t granule = granules.begin; granule < granules.end; ++granule) {
      if (call_.mask.data == nullptr) {
        append(granule, ~0U, nullptr);
      } else {
        const MaskGranule mask(call_, call_.mask.row(piece_.sequence, list.heads.begin, list.query), granule);
        append(granule, mask.visible, mask.bias);
      }
    }
    for (list.count = count; count % quad != 0; ++count) list.cache_rows[count] = list.cache_rows[count - 1];
  }

  void add(const KeyList& list, const KeyList& next) {
    if (list.count == 0) return;
    const int64_t first_row =
        (list.query - piece_.queries.begin) * heads_ + list.heads.begin - piece_.kv_heads.begin * call_.group;
    const std::byte* const k = call_.k.row(piece_.sequence, 0, 0);
    const std::byte* const v = call_.v.row(piece_.sequence, 0, 0);
    sweep<false>(call_.k.type, {list, k, call_.k.strides, call_.head, call_.group, q_ + first_row * padded(call_.head),
                                weights_, call_.key_block, next});
    for (int64_t head = 0; head < list.heads.size(); ++head)
      weigh(list, weights_ + head * call_.key_block, slope_of(call_, list.heads.begin + head), first_row + head);
    sweep<true>(call_.v.type, {list, v, call_.v.strides, call_.value_head, call_.group,
                               values_ + first_row * padded(call_.value_head), weights_, call_.key_block, next});
  }

  /// Turns a row's products into weights.
  void weigh(const KeyList& list, float* weights, float slope, int64_t row) {
    const Floats d;
    const int64_t count = list.count, end = round_up(count, std::max(lanes, quad));
    const float cap = call_.soft_cap;
    FloatVector reference = hn::Set(d, references_[row]);
    for (int64_t at = 0; at < end; at += lanes) {
      FloatVector logits = hn::Load(d, weights + at);
      if (cap != 0) logits = soft_capped(logits, cap);
      logits = with_bias(logits, hn::Load(d, list.bias + at), hn::Set(d, slope));
      if (at + lanes > count)
        logits = hn::IfThenElse(hn::FirstN(d, std::max<int64_t>(count - at, 0)), logits, hn::Set(d, -HUGE_VALF));
      hn::Store(logits, d, weights + at);
      reference = hn::Max(logits, reference);
    }
    reference = hn::MaxOfLanes(d, reference);
    if (const float raised = hn::GetLane(reference); raised > references_[row]) {
      const float factor = power_of_two(references_[row] - raised);
      scale_floats(values_ + row * padded(call_.value_head), call_.value_head, factor);
      sums_[row] *= factor;
      references_[row] = raised;
    }
    FloatVector sum = hn::Zero(d);
    for (int64_t at = 0; at < end; at += lanes) {
      const FloatVector powers = power_of_two(hn::Sub(hn::Load(d, weights + at), reference));
      hn::Store(powers, d, weights + at);
      sum = hn::Add(sum, powers);
    }
    sums_[row] += hn::GetLane(hn::SumOfLanes(d, sum));
  }

  const AttentionCall& call_;
  const int64_t heads_, rows_;  ///< The rows are in the order [query, head].
  float* const q_ = memory.take<float>(rows_ * padded(call_.head));
  float* const values_ = memory.take<float>(rows_ * padded(call_.value_head));
  float* const references_ = memory.take<float>(rows_);
  float* const sums_ = memory.take<float>(rows_);
  float* const weights_ = memory.take<float>(heads_ * call_.key_block);
  KeyList lists_[2]{};
  AttentionPiece piece_{};
};

int64_t direct_scratch_bytes(const AttentionCall& call, int64_t queries, int64_t kv_heads) {
  return DirectPiece(call, queries, kv_heads, nullptr).memory.bytes();
}

void run_direct(const AttentionCall& call, const AttentionPiece& piece, std::byte* scratch) {
  DirectPiece(call, piece.queries.size(), piece.kv_heads.size(), scratch).run(piece);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::AttentionKernel tftune::direct_attention<tftune::this_isa>() {
  return {direct_scratch_bytes, run_direct};
}
