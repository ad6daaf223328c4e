// One tile for every integer encoding and tier. A lane is a row of W, so no sum ever crosses lanes.
#include "ops/matmul/formats.hpp"

// clang-format off
#include "amx_integers.hpp"
#include "integer_dots.hpp"
#include "integer_strips.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

template <Encoding encoding, Tier tier, int64_t mr, int64_t panels>
class IntegerTile {
 public:
  static void run(const MatmulTile& tile) {
    const MatmulTile::Prefetch fetch = tile.prefetch;
    const auto panel_at = tile.panel_at;
    const int64_t x_rows = encoding.unpacked ? tile.rows : mr;
    const std::byte* const end = tile.w + tile.groups * encoding.group_bytes();
    // The portable kernels take the panel's rows one at a time.
    for (int64_t first = 0; first < nr; first += nv * lanes) {
      const auto* x = reinterpret_cast<const Block*>(tile.x);
      float* const sums = tile.sums + first;
      int64_t done = 0;
      for (const std::byte* group = tile.w; group < end; group += encoding.group_bytes()) {
        Reader w[nv];
        TFTUNE_UNROLL
        for (int64_t v = 0; v < nv; ++v)
          w[v] = {group + (v * lanes < line_rows ? 0 : panel_at[v * lanes / line_rows]), first + v * lanes % line_rows};
#pragma GCC unroll 1
        for (int first_run = 0; first_run < encoding.group / encoding.run; first_run += runs, x += x_rows) {
          Vectors totals;
          each([&](int64_t i, int64_t v) HWY_ATTR { totals[i][v] = hn::Zero(Ints()); });
#pragma GCC unroll 1
          for (int run = 0; run < runs; ++run, done += encoding.run) {
            prefetch_run(fetch.at(done), fetch.panel_stride);
            add_run(w, first_run + run, x, run, totals);
          }
          add_block(w, x, totals, sums);
        }
      }
    }
  }

 private:
  static constexpr bool dot = tier != Tier::plain;
  static constexpr int64_t nr = panels * line_rows;
  static constexpr int64_t nv = lanes == 1 ? 1 : nr / lanes;
  static constexpr int runs = encoding.activation_block() / encoding.run;
  static constexpr int steps = encoding.run / 4;
  static constexpr bool halves = sums_in_halves(encoding, dot);
  static constexpr int steps_at_once = halves ? encoding.steps_in_16_bits() : steps;
  static constexpr bool has_start = zero_of(encoding, dot) != 0;
  /// Sums of 32 bits take their sub-scales as floats, since x86 multiplies such integers slowly.
  static constexpr bool float_totals = encoding.sub_scales && !halves;
  static_assert(!has_start || !encoding.minima);

  using Block = Int8Block<encoding.activation_block(), start_span(encoding, dot)>;
  using Reader = GroupReader<encoding, dot>;
  using Vectors = IntVector[mr][nv];

  template <class Body>
  static HWY_INLINE void each(const Body& body) {
    TFTUNE_UNROLL
    for (int64_t place = 0; place < mr * nv; ++place) body(place / nv, place % nv);
  }

  /// Many tiles share the fetching for unpacked weights, so each needs to do little.
  static HWY_INLINE void prefetch_run(uintptr_t ahead, int64_t panel_stride) {
    constexpr int bytes = encoding.unpacked ? 4 * encoding.run : encoding.group_bytes() * encoding.run / encoding.group;
    TFTUNE_UNROLL
    for (int at = 0; at < bytes; at += 64) {
      for (int64_t panel = 0; panel < panels; ++panel)
        prefetch_address<mr <= 2 ? 3 : 2>(ahead + panel * panel_stride + at);
    }
  }

  /// Sums `steps_at_once` steps from `first` on.
  static HWY_INLINE void sum_steps(const Reader (&w)[nv], int w_run, const Block* x, int x_run, int first,
                                   Vectors& sums) {
    const Ints d;
#if HWY_TARGET == HWY_NEON
    if constexpr (tier == Tier::matrix) return sum_squares(w, w_run, x, x_run, sums);
#endif
    TFTUNE_UNROLL
    for (int step = first; step < first + steps_at_once; ++step) {
      IntVector codes[nv];
      TFTUNE_UNROLL
      for (int64_t v = 0; v < nv; ++v) codes[v] = w[v].codes(w_run, step);
      TFTUNE_UNROLL
      for (int64_t i = 0; i < mr; ++i) {
        const IntVector four = hn::Set(d, x[i].steps[x_run * steps + step]);
        TFTUNE_UNROLL
        for (int64_t v = 0; v < nv; ++v) {
          if (step == first)
            sums[i][v] = has_start ? hn::Set(d, x[i].starts[(x_run * steps + first) / steps_at_once]) : hn::Zero(d);
          sums[i][v] = add_step<halves, dot>(sums[i][v], codes[v], four);
          // Without this the compiler regroups the additions, and runs out of registers.
          TFTUNE_PIN_VECTOR(sums[i][v].raw);
        }
      }
    }
  }

#if HWY_TARGET == HWY_NEON
  /// One i8mm instruction multiplies two steps of two rows of X by two rows of W. Until the end, the sums of rows i and
  /// i + 1 therefore hold the lower and the upper lanes of both rows.
  static HWY_INLINE void sum_squares(const Reader (&w)[nv], int w_run, const Block* x, int x_run, Vectors& sums) {
    const Ints d;
    each([&](int64_t i, int64_t v) HWY_ATTR { sums[i][v] = hn::Zero(d); });
    TFTUNE_UNROLL
    for (int step = 0; step < steps; step += 2) {
      TFTUNE_UNROLL
      for (int64_t v = 0; v < nv; ++v) {
        const IntVector first = w[v].codes(w_run, step), second = w[v].codes(w_run, step + 1);
        TFTUNE_UNROLL
        for (int64_t i = 0; i < mr; i += 2) {
          const int at = x_run * steps + step;
          const IntVector rows(vcombine_s32(vld1_s32(x[i].steps + at), vld1_s32(x[i + 1].steps + at)));
          sums[i][v] = add_square(sums[i][v], rows, hn::InterleaveLower(d, first, second));
          sums[i + 1][v] = add_square(sums[i + 1][v], rows, hn::InterleaveUpper(d, first, second));
        }
      }
    }
    each([&](int64_t i, int64_t v) HWY_ATTR {
      if (i % 2 == 0) {
        const IntVector lower = sums[i][v], upper = sums[i + 1][v];
        sums[i][v] = hn::ConcatLowerLower(d, upper, lower);
        sums[i + 1][v] = hn::ConcatUpperUpper(d, upper, lower);
      }
      if (has_start) sums[i][v] = hn::Add(sums[i][v], hn::Set(d, x[i].starts[x_run]));
    });
  }
#endif

  /// Multiplies run `w_run` of the group by run `x_run` of the activation block.
  static HWY_INLINE void add_run(const Reader (&w)[nv], int w_run, const Block* x, int x_run, Vectors& totals) {
    const Ints d;
    const Floats floats;
    TFTUNE_UNROLL
    for (int first = 0; first < steps; first += steps_at_once) {
      Vectors sums;
      sum_steps(w, w_run, x, x_run, first, sums);
      TFTUNE_UNROLL
      for (int64_t v = 0; v < nv; ++v) {
        const IntVector factor = encoding.sub_scales ? w[v].sub_scale(w_run) : hn::Set(d, 0x00010001);
        TFTUNE_UNROLL
        for (int64_t i = 0; i < mr; ++i) {
          totals[i][v] = float_totals
                             ? hn::BitCast(d, hn::MulAdd(hn::ConvertTo(floats, sums[i][v]), hn::BitCast(floats, factor),
                                                         hn::BitCast(floats, totals[i][v])))
                             : hn::Add(totals[i][v], halves ? half_pairs(sums[i][v], factor) : sums[i][v]);
        }
      }
    }
  }

  /// Applies the scales of one activation block.
  static HWY_INLINE void add_block(const Reader (&w)[nv], const Block* x, const Vectors& totals, float* sums) {
    const Floats d;
    TFTUNE_UNROLL
    for (int64_t v = 0; v < nv; ++v) {
      const FloatVector scale = w[v].scale();
      IntVector minima[(runs + 1) / 2];
      FloatVector minimum_scale = hn::Zero(d);
      if constexpr (encoding.minima) {
        minimum_scale = w[v].minimum_scale();
        TFTUNE_UNROLL
        for (int pair = 0; pair < runs / 2; ++pair) minima[pair] = w[v].minima(pair);
      }
      TFTUNE_UNROLL
      for (int64_t i = 0; i < mr; ++i) {
        FloatVector total =
            hn::Mul(scale, float_totals ? hn::BitCast(d, totals[i][v]) : hn::ConvertTo(d, totals[i][v]));
        if constexpr (encoding.minima && runs == 1) {
          total = hn::NegMulAdd(minimum_scale, hn::Set(d, read_bytes<float>(x[i].starts)), total);
        } else if constexpr (encoding.minima) {
          IntVector offset = hn::Zero(Ints());
          TFTUNE_UNROLL
          for (int pair = 0; pair < runs / 2; ++pair)
            offset = hn::Add(offset, half_pairs(minima[pair], hn::Set(Ints(), x[i].starts[pair])));
          total = hn::NegMulAdd(minimum_scale, hn::ConvertTo(d, offset), total);
        }
        float* const place = sums + i * nr + v * lanes;
        hn::Store(hn::MulAdd(total, hn::Set(d, x[i].scale), hn::Load(d, place)), d, place);
      }
    }
  }
};

template <Encoding encoding, bool dot>
void unpack_integers(const std::byte* panel, int64_t groups, std::byte* to) {
  constexpr Encoding target = unpacked(encoding);
  constexpr int runs = target.group / target.run;
  for (int64_t group = 0; group < groups; ++group, panel += encoding.group_bytes()) {
    for (int first_run = 0; first_run < encoding.group / encoding.run; first_run += runs, to += target.group_bytes()) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < line_rows; row += lanes) {
        const GroupReader<encoding, dot> w{panel, row};
        const auto store = [&](int offset, auto vector) HWY_ATTR {
          hn::Store(hn::BitCast(Ints(), vector), Ints(), reinterpret_cast<int32_t*>(to + offset) + row);
        };
#pragma GCC unroll 1
        for (int run = 0; run < runs; ++run) {
          IntVector codes[target.run / 4];
          TFTUNE_UNROLL
          for (int step = 0; step < target.run / 4; ++step) codes[step] = w.codes(first_run + run, step);
          TFTUNE_UNROLL
          for (int step = 0; step < target.run / 4; ++step) store(16 * run * target.run + 64 * step, codes[step]);
          if (target.sub_scales) store(target.sub_scales_at(run), w.sub_scale(run));
          if (target.minima && run % 2 == 0) store(target.minima_at(run / 2), w.minima(run / 2));
        }
        store(target.scales_at(), w.scale());
        if (target.minima) store(target.minimum_scales_at(), w.minimum_scale());
      }
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

template <size_t format, Tier tier>
constexpr MatmulKernels integer_tier = [] {
  constexpr Encoding encoding = all_formats[format].encoding;
  constexpr bool dot = tier != Tier::plain;
  constexpr int length = encoding.activation_block(), span = start_span(encoding, dot), zero = zero_of(encoding, dot);
  constexpr int64_t widest = usual_panels(this_isa);
  constexpr int64_t tallest = integer_family.tallest_tile(this_isa, widest);
  constexpr bool halves = sums_in_halves(encoding, dot);
  constexpr Encoding in_cache = unpacked(encoding, on_x86 && !dot, zero);
  MatmulKernels kernels{};
  kernels.form = {length, sizeof(Int8Block<length, span>), round_to_int8 < length, span,
                  zero,   halves && !encoding.minima,      encoding.minima > };
  kernels.unpacked_tile = IntegerTile<in_cache, tier, tallest, widest>::run;
  kernels.unpacked = in_cache;
  kernels.in_place = {in_cache, fill_integers<format, PanelForm{in_cache, zero, halves}>, kernels.unpacked_tile};
#if HWY_TARGET != HWY_SCALAR
  // Along a row, x86's dot instruction saves much only for wide values, and where its sums can be narrowed.
  kernels.in_place.dots_form = {chunk_weights, sizeof(DotBlock<length>), prepare_dots<length>};
  kernels.in_place.dots = row_dots<IntegerRow<format, (dot && (!on_x86 || encoding.wide() || narrows_sums(encoding)))>>;
#endif
  if constexpr (all_formats[format].packs) {
    // The matrix tier's sums are the dot tier's, whose tiles serve it for fewer rows.
    add_tiles<integer_family, this_isa>(kernels, []<int64_t mr, int64_t panels>() {
      return IntegerTile<all_formats[format].encoding, (mr == tallest ? tier : std::min(tier, Tier::dot)), mr,
                         panels>::run;
    });
    kernels.unpack = unpack_integers<encoding, dot>;
  }
  return kernels;
}();

#if HWY_TARGET == HWY_AVX3
template <size_t format>
constexpr MatmulKernels integer_tier<format, Tier::amx_bf16> = [] {
  constexpr Encoding encoding = all_formats[format].encoding;
  // A wide value has 8 bits fewer to spare in a float, which would cost a minimum its precision.
  constexpr Encoding filled = [](Encoding shared) {
    if (!shared.minima) shared.largest = 128;
    return shared;
  }(unpacked(encoding, false, 0));
  MatmulKernels kernels = amx_kernels<std::max(filled.group, 32), by_panel<decode_integers<filled>>>;
  kernels.in_place = {filled, fill_integers<format, PanelForm{filled, zero_of(filled, true), false}>,
                      std::exchange(kernels.any_rows, nullptr)};
  if constexpr (all_formats[format].packs)
    kernels.any_rows = AmxTile<bf16_encoding, encoding.group, by_panel<decode_integers<encoding>>>::run;
  return kernels;
}();

template <size_t format>
constexpr MatmulKernels integer_tier<format, Tier::amx_int8> = [] {
  constexpr Encoding encoding = all_formats[format].encoding, bytes = unpacked(encoding);
  MatmulKernels kernels = amx_kernels<encoding.group, by_panel<decode_bytes<encoding>>, bytes>;
  kernels.in_place = {bytes, fill_integers<format, PanelForm{bytes, 0, false}>, kernels.unpacked_tile};
  return kernels;
}();
#endif

}  // namespace

template <>
const MatmulKernels& integer_kernels<this_isa>(const Format& format, Tier tier) {
  return pick_kernels<integer_family, this_isa>(
      format, tier, []<size_t index, Tier chosen>() { return &integer_tier<index, chosen>; });
}

template <>
ChunkReader chunk_reader<this_isa>(const Format& format) {
  return with_format<integer_family, ChunkReader>(format, []<size_t index>() { return read_chunk_fields<index>; });
}

}  // namespace tftune
