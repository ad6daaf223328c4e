// Attention for many rows. A block of K and V is converted into panels once, and each tile of rows then runs over it.
#include <bit>

#include "panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A reference need not be the largest logit, so it is raised only when a granule's weights add up to more than this.
/// Most granules then need neither a maximum nor a rescaling of the sums.
constexpr float most_granule_weight = 4096;

/// Rounding Q and K to bf16 gives a logit an rms error of at most 2^-8.5 times the norm of its terms. Where that norm
/// may be over this, the products with the residues are added, which takes 1.7 times as long. The bound overstates the
/// norm several times, unless a few channels are huge. SmolLM2 stays just below it, and loses a quarter of what is
/// allowed.
constexpr float most_rounded_norm = 64;

template <AttentionMethod method>
class TiledPiece {
 public:
  TiledPiece(const AttentionCall& call, int64_t queries, std::byte* scratch)
      : memory(scratch), call_(call), rows_(queries * call.group) {}

  void run(const AttentionPiece& piece) {
    piece_ = piece;
    const int64_t planes = call_.map.heads > 1 ? call_.group : 1;
    first_plane_ = piece.sequence * call_.map.heads + (call_.map.heads > 1 ? head_of(0) : 0);
    planes_ = masked() ? planes : 0;
    for (int64_t row = 0; row < padded_rows_; ++row) {
      const int64_t real = std::min(row, rows_ - 1), plane = first_plane_ + real % planes;
      map_places_[row] = plane * call_.granules() * call_.queries + query_of(real);
      biased_ |= masked() && call_.map.biased[plane * call_.queries + query_of(real)];
      slopes_[row] = slope_of(call_, head_of(real));
    }
    if (is_sparse()) return direct_attention<this_isa>().run(call_, piece, reinterpret_cast<std::byte*>(stage_));

    convert_queries();
    std::fill_n(values_, padded_rows_ * value_width_, 0.F);
    std::fill_n(references_, padded_rows_, -FLT_MAX);
    std::fill_n(sums_, padded_rows_, 0.F);
    for (find_block(piece.granules.begin); block_.granules.size() > 0; find_block(block_.granules.end)) {
      for (int64_t at = 0; at < block_.granules.size(); ++at) convert_granule(at);
      for (int64_t first = 0; first < rows_; first += call_.tile) {
        const int64_t vectors = tile_width(first) / lanes;
        if (vectors == 1) run_tile<1>(first);
        if (vectors == 2) run_tile<2>(first);
        if constexpr (most_tile_vectors(method) == 3) {
          if (vectors == 3) run_tile<3>(first);
        }
      }
    }
    finish_rows();
  }

  ScratchCarver memory;

 private:
  static constexpr bool pairs = method != AttentionMethod::fma;
  static constexpr int64_t granule_chunks = pairs ? 1 : 2;

  /// Which keys any row of the piece sees, and which all of them see.
  struct Block {
    Range granules;
    uint32_t any[most_block_keys / granule_keys], all[most_block_keys / granule_keys];
  };

  bool masked() const { return call_.mask.data != nullptr; }
  int64_t head_of(int64_t row) const { return piece_.kv_heads.begin * call_.group + row % call_.group; }
  int64_t query_of(int64_t row) const { return piece_.queries.begin + row / call_.group; }
  int64_t tile_width(int64_t first) const { return std::min(call_.tile, padded_rows_ - first); }
  uint32_t seen_by(int64_t row, int64_t granule) const {
    return masked() ? call_.map.visible[map_places_[row] + granule * call_.queries] : ~0U;
  }

  /// Whether so few of the tiles' products would count that dot products are faster, as where each query belongs to
  /// another conversation in one cache. A few tiles stand for all.
  bool is_sparse() const {
    if (!masked() || call_.head % 16 != 0 || call_.value_head % 16 != 0) return false;
    double needed = 0, converted = 0, computed = 0;
    for (int64_t granule = piece_.granules.begin; granule < piece_.granules.end; ++granule) {
      int64_t sampled = 0, used = 0;
      for (int64_t end = rows_; end > 0; end -= std::max(call_.tile, rows_ / 3)) {
        const int64_t first = std::max<int64_t>(end - call_.tile, 0);
        int seen = 0;
        for (int64_t row = first; row < end; ++row) seen += std::popcount(seen_by(row, granule));
        needed += seen;
        sampled += end - first;
        if (seen > 0) used += round_up(end - first, lanes);
      }
      computed += used * granule_keys;
      if (used > 0) converted += 1.0 * granule_keys * sampled / rows_;
    }
    return is_direct_faster(method, call_.group, needed, converted, computed);
  }

  /// Finds the next block, which starts at the first granule from `first` on that has a visible key.
  void find_block(int64_t first) {
    block_.granules = {first, first};
    while (block_.granules.end < piece_.granules.end && block_.granules.size() < block_granules_) {
      const int64_t granule = block_.granules.end++, at = granule - block_.granules.begin;
      uint32_t any = masked() ? 0 : ~0U, all = ~0U;
      for (int64_t plane = first_plane_; plane < first_plane_ + planes_; ++plane) {
        const uint32_t* const visible = call_.map.visible + (plane * call_.granules() + granule) * call_.queries;
        for (int64_t query = piece_.queries.begin; query < piece_.queries.end; ++query) {
          any |= visible[query];
          all &= visible[query];
        }
      }
      const uint32_t present = present_keys(call_, piece_.sequence, granule);
      block_.any[at] = any & present;
      block_.all[at] = all & present;
      if (block_.any[0] == 0) ++block_.granules.begin;
    }
  }

  const std::byte* cached(const AttentionOperand<const std::byte>& operand, int64_t granule, int64_t key) const {
    return operand.row(piece_.sequence, piece_.kv_heads.begin,
                       call_.cache_row(piece_.sequence, granule * granule_keys + key));
  }

  HWY_INLINE void fetch(const AttentionOperand<const std::byte>& operand, int64_t width, int64_t granule,
                        int64_t key) const {
    if (granule * granule_keys + key >= call_.keys ||
        call_.cache_row(piece_.sequence, granule * granule_keys + key) < 0)
      return;
    const auto first = reinterpret_cast<uintptr_t>(cached(operand, granule, key));
    for (uintptr_t line = first & -cache_line_bytes; line < first + row_bytes(operand.type, width);
         line += cache_line_bytes)
      prefetch_address(line);
  }

  void convert_queries() {
    std::fill_n(largest_q_, padded(call_.head), 0.F);
    for (int64_t first = 0; first < rows_; first += call_.tile) {
      const int64_t width = tile_width(first), words = head_chunks_ * chunk_words;
      const Stage stage(stage_, width, call_.head);
      for (int64_t row = first; row < first + width; ++row) {
        const int64_t real = std::min(row, rows_ - 1);
        decode_query(call_, piece_.sequence, head_of(real), query_of(real), stage.row(row - first));
      }
      if constexpr (pairs) {
        stage.survey(largest_, NAN);
        for (int64_t at = 0; at < stage.stride; ++at) largest_q_[at] = std::max(largest_q_[at], largest_[at]);
        float* const paired = stage.row(width);
        stage.write_words<true, true>(paired, head_chunks_, words, chunk_words);
        transpose_words(paired, words, width, words, q_residues_ + first * words, width);
        stage.write_words<true>(stage.floats, head_chunks_, stage.stride, chunk_words);
      }
      transpose_words(stage.floats, stage.stride, width, words, q_ + first * words, width);
    }
  }

  /// Keys that no row sees become zeros. Each row fetches one of the next 32 to be decoded. Fetching a whole block
  /// ahead is slower, since the rows of one head share few sets of a cache.
  template <class Fetch>
  Stage staged(const AttentionOperand<const std::byte>& operand, int64_t width, int64_t at,
               const Fetch& fetch_next) const {
    const Stage stage(stage_, granule_keys, width);
    for (int64_t key = 0; key < granule_keys; ++key) {
      fetch_next(key);
      (block_.any[at] >> key & 1) == 0
          ? stage.fill(key, 0)
          : decode_row(operand.type, cached(operand, block_.granules.begin + at, key), width, stage.row(key));
    }
    return stage;
  }

  /// A weight of 0 would not cancel a NaN among the values, so it moves to the key,
  /// whose logit the mask replaces.
  void convert_granule(int64_t at) {
    if (block_.any[at] == 0) return;
    const int64_t granule = block_.granules.begin + at;
    const Floats d;
    const Stage v =
        staged(call_.v, call_.value_head, at, [&](int64_t key) { fetch(call_.k, call_.head, granule, key); });
    uint64_t spoiled = v.survey(largest_, 0);
    for (float *one = v.floats, *end = v.row(chunk_words); pairs && one < end; one += lanes)
      hn::Store(pair_up(hn::Load(d, one), hn::Load(d, one + (end - v.floats))), d, one);
    for (int64_t channel = 0; channel < value_width_; channel += panel_lines) {
      for (int64_t chunk = 0; chunk < granule_chunks; ++chunk) {
        transpose_words(v.row(chunk * chunk_words) + channel, v.stride, chunk_words, panel_lines,
                        v_panel(channel, at) + chunk * chunk_floats, chunk_words);
      }
    }

    const Stage k =
        staged(call_.k, call_.head, at, [&](int64_t key) { fetch(call_.v, call_.value_head, granule + 1, key); });
    for (; spoiled != 0; spoiled &= spoiled - 1) k.fill(std::countr_zero(spoiled), NAN);
    if constexpr (pairs) {
      k.survey(largest_, NAN);
      FloatVector squares = hn::Zero(d);
      for (int64_t channel = 0; channel < k.stride; channel += lanes) {
        const FloatVector term = hn::Mul(hn::Load(d, largest_ + channel), hn::Load(d, largest_q_ + channel));
        squares = hn::MulAdd(term, term, squares);
      }
      const float norm = std::sqrt(hn::GetLane(hn::SumOfLanes(d, squares)));
      has_residues_[at] = !(norm * (call_.soft_cap != 0 ? call_.soft_cap : 1) <= most_rounded_norm);
      if (has_residues_[at])
        k.write_words<true, true>(k_residues_ + at * k_floats_, head_chunks_, chunk_words, chunk_floats);
    }
    k.write_words<pairs>(k_ + at * k_floats_, head_chunks_, chunk_words, chunk_floats);
  }

  float* v_panel(int64_t channel, int64_t at) const {
    return v_ + (channel / panel_lines * block_granules_ + at) * granule_chunks * chunk_floats;
  }

  template <int64_t vectors>
  void run_tile(int64_t first) {
    constexpr int64_t width = vectors * lanes, granule_words = granule_chunks * chunk_words * width;
    const int64_t q_at = first * head_chunks_ * chunk_words;
    int64_t waiting = 0;  // Granules that have weights, and whose values are not yet added.
    const auto add_values = [&](int64_t end) HWY_ATTR {
      for (int64_t channel = 0; waiting > 0 && channel < value_width_; channel += panel_lines) {
        multiply_panel<method, vectors>(v_panel(channel, end - waiting), weights_, waiting * granule_chunks,
                                        values_ + first * value_width_ + channel * width, true);
      }
      waiting = 0;
    };
    for (int64_t at = 0; at < block_.granules.size(); ++at) {
      alignas(64) uint32_t seen[width];
      uint32_t any = block_.any[at], all = block_.all[at];
      if (any != 0 && (all != ~0U || biased_)) {
        any = 0, all = ~0U;
        for (int64_t row = 0; row < width; ++row) {
          seen[row] = seen_by(first + row, block_.granules.begin + at) & block_.any[at];
          any |= seen[row], all &= seen[row];
        }
      }
      if (any == 0) {
        add_values(at);
        continue;
      }
      const float* const k = k_ + at * k_floats_;
      multiply_panel<method, vectors>(k, q_ + q_at, head_chunks_, logits_, false);
      if (pairs && has_residues_[at]) {
        multiply_panel<method, vectors>(k, q_residues_ + q_at, head_chunks_, logits_, true);
        multiply_panel<method, vectors>(k_residues_ + at * k_floats_, q_ + q_at, head_chunks_, logits_, true);
      }
      if (call_.soft_cap != 0) cap_logits(width);
      if (biased_) add_bias(first, width, block_.granules.begin + at);
      if (all != ~0U) hide_keys(seen, width);
      if (!weigh<vectors>(first, weights_ + waiting * granule_words, most_granule_weight)) {
        add_values(at);
        raise_references(first, width);
        weigh<vectors>(first, weights_, HUGE_VALF);
      }
      ++waiting;
    }
    add_values(block_.granules.size());
  }

  void cap_logits(int64_t width) const {
    for (float* at = logits_; at < logits_ + granule_keys * width; at += lanes)
      hn::Store(soft_capped(hn::Load(Floats(), at), call_.soft_cap), Floats(), at);
  }

  void add_bias(int64_t first, int64_t width, int64_t granule) const {
    const Floats d;
    const int64_t key = granule * granule_keys;
    for (int64_t row = 0; row < width; ++row) {
      const int64_t real = std::min(first + row, rows_ - 1);
      decode_row(call_.mask.type,
                 call_.mask.row(piece_.sequence, head_of(real), query_of(real)) + row_bytes(call_.mask.type, key),
                 std::min(call_.keys - key, granule_keys), stage_ + row * granule_keys);
    }
    float* const bias = stage_ + width * granule_keys;
    transpose_words(stage_, granule_keys, width, granule_keys, bias, width);
    for (int64_t row = 0; row < width; row += lanes) {
      const FloatVector slopes = hn::Load(d, slopes_ + first + row);
      for (int64_t at = row; at < granule_keys * width; at += width)
        hn::Store(with_bias(hn::Load(d, logits_ + at), hn::Load(d, bias + at), slopes), d, logits_ + at);
    }
  }

  void hide_keys(const uint32_t* seen, int64_t width) const {
    const Floats d;
    for (int64_t row = 0; row < width; row += lanes) {
      const UnsignedVector bits = hn::Load(Unsigned(), seen + row);
      for (int64_t key = 0; key < granule_keys; ++key) {
        float* const at = logits_ + key * width + row;
        const auto visible = hn::RebindMask(d, hn::TestBit(bits, hn::Set(Unsigned(), 1U << key)));
        hn::Store(hn::IfThenElse(visible, hn::Load(d, at), hn::Set(d, -HUGE_VALF)), d, at);
      }
    }
  }

  /// Writes the granule's weights and adds them to the sums, unless those of some row add up to more than `limit`.
  template <int64_t vectors>
  HWY_NOINLINE bool weigh(int64_t first, float* weights, float limit) const {
    constexpr int64_t width = vectors * lanes, half = chunk_words * width;
    const Floats d;
    const float* const logits = logits_;
    FloatVector sums[vectors];
    TFTUNE_UNROLL
    for (int64_t v = 0; v < vectors; ++v) {
      const FloatVector reference = hn::Load(d, references_ + first + v * lanes);
      sums[v] = hn::Zero(d);
      for (int64_t at = v * lanes; at < half; at += width) {
        const FloatVector one = power_of_two<pairs>(hn::Sub(hn::Load(d, logits + at), reference));
        const FloatVector other = power_of_two<pairs>(hn::Sub(hn::Load(d, logits + half + at), reference));
        sums[v] = hn::Add(sums[v], hn::Add(one, other));
        hn::Store(pairs ? pair_up<false>(one, other) : one, d, weights + at);
        if (!pairs) hn::Store(other, d, weights + half + at);
      }
      if (!hn::AllFalse(d, hn::Gt(sums[v], hn::Set(d, limit)))) return false;
    }
    TFTUNE_UNROLL
    for (int64_t v = 0; v < vectors; ++v)
      hn::Store(hn::Add(hn::Load(d, sums_ + first + v * lanes), sums[v]), d, sums_ + first + v * lanes);
    return true;
  }

  void raise_references(int64_t first, int64_t width) const {
    const Floats d;
    for (int64_t row = 0; row < width; row += lanes) {
      const FloatVector before = hn::Load(d, references_ + first + row);
      FloatVector raised = before;
      for (int64_t key = 0; key < granule_keys; ++key)
        raised = hn::Max(hn::Load(d, logits_ + key * width + row), raised);
      hn::Store(raised, d, references_ + first + row);
      const FloatVector factor = power_of_two(hn::Sub(before, raised));
      hn::Store(hn::Mul(hn::Load(d, sums_ + first + row), factor), d, sums_ + first + row);
      float* const values = values_ + first * value_width_ + row;
      for (int64_t at = 0; at < value_width_ * width; at += width)
        hn::Store(hn::Mul(hn::Load(d, values + at), factor), d, values + at);
    }
  }

  void finish_rows() const {
    for (int64_t first = 0; first < rows_; first += call_.tile) {
      const int64_t width = tile_width(first);
      transpose_words(values_ + first * value_width_, width, value_width_, width, stage_, value_width_);
      for (int64_t row = first; row < std::min(first + width, rows_); ++row) {
        finish_row(call_, piece_.part,
                   {piece_.sequence, head_of(row), query_of(row), stage_ + (row - first) * value_width_,
                    references_[row], sums_[row]});
      }
    }
  }

  const AttentionCall& call_;
  const int64_t rows_;  ///< In the order [query, head]. The last is repeated to fill a vector.
  const int64_t padded_rows_ = round_up(rows_, lanes);
  const int64_t value_width_ = padded(call_.value_head);
  const int64_t head_chunks_ = divide_up(call_.head, chunk_words*(pairs ? 2 : 1));
  const int64_t k_floats_ = head_chunks_ * chunk_floats;
  const int64_t block_granules_ = call_.key_block / granule_keys;
  const int64_t widest_ = std::max(padded(call_.head), value_width_);

  float* const stage_ = memory.take<float>(std::max(2 * call_.tile, granule_keys) * widest_);
  float* const largest_ = memory.take<float>(widest_);
  float* const largest_q_ = memory.take<float>(widest_);
  float* const logits_ = memory.take<float>(granule_keys * call_.tile);
  float* const weights_ = memory.take<float>(block_granules_ * granule_chunks * chunk_words * call_.tile);
  float* const k_ = memory.take<float>(block_granules_ * k_floats_);
  float* const k_residues_ = memory.take<float>(pairs ? block_granules_ * k_floats_ : 0);
  float* const v_ = memory.take<float>(value_width_ * block_granules_ * granule_chunks * chunk_words);
  float* const q_ = memory.take<float>(padded_rows_ * head_chunks_ * chunk_words);
  float* const q_residues_ = memory.take<float>(pairs ? padded_rows_ * head_chunks_ * chunk_words : 0);
  float* const values_ = memory.take<float>(padded_rows_ * value_width_);
  float* const references_ = memory.take<float>(padded_rows_);
  float* const sums_ = memory.take<float>(padded_rows_);
  float* const slopes_ = memory.take<float>(padded_rows_);
  int64_t* const map_places_ = memory.take<int64_t>(padded_rows_);

  AttentionPiece piece_{};
  int64_t first_plane_ = 0, planes_ = 0;  ///< Of the mask's map.
  bool biased_ = false;
  Block block_{};
  bool has_residues_[most_block_keys / granule_keys]{};
};

template <AttentionMethod method>
int64_t tiled_scratch_bytes(const AttentionCall& call, int64_t queries, int64_t /*kv_heads*/) {
  return std::max(TiledPiece<method>(call, queries, nullptr).memory.bytes(),
                  direct_attention<this_isa>().scratch_bytes(call, queries, 1));
}

/// The piece has one key-value head.
template <AttentionMethod method>
void run_tiled(const AttentionCall& call, const AttentionPiece& piece, std::byte* scratch) {
  TiledPiece<method>(call, piece.queries.size(), scratch).run(piece);
}

template <AttentionMethod method>
constexpr AttentionKernel tiled_kernel{tiled_scratch_bytes<method>, run_tiled<method>};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::AttentionKernel tftune::tiled_attention<tftune::this_isa>(AttentionMethod method) {
#if HWY_TARGET == HWY_AVX3
  if (method == AttentionMethod::amx) return tiled_kernel<AttentionMethod::amx>;
#endif
  return method == AttentionMethod::fma ? tiled_kernel<AttentionMethod::fma> : tiled_kernel<AttentionMethod::bf16>;
}
