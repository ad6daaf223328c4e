#include "ops/permute/kernels.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "machine/simd_transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int64_t vector_bytes = HWY_LANES(uint8_t);

[[maybe_unused]] HWY_INLINE const uint8_t* raw(const std::byte* bytes) {
  return reinterpret_cast<const uint8_t*>(bytes);
}
[[maybe_unused]] HWY_INLINE uint8_t* raw(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

/// Builds a kernel from a function that moves one plane. It uses copies of its arguments, which cannot alias the output
/// and so stay in registers.
template <void move_plane(const PermuteTile&, Lookahead&)>
void each_plane(const PermuteTile& given, Lookahead& given_ahead) {
  PermuteTile tile = given;
  Lookahead ahead = given_ahead;
  for (int64_t plane = 0; plane < tile.planes.count; ++plane) {
    tile.in = given.in + plane * tile.planes.in_step;
    tile.out = given.out + plane * tile.planes.out_step;
    move_plane(tile, ahead);
  }
  given_ahead = ahead;
}

template <int64_t bytes>
HWY_INLINE void copy_chunk(const std::byte* in, std::byte* out) {
  if constexpr (vector_bytes >= 16 && bytes >= 32) {
    constexpr int64_t width = std::min(bytes, vector_bytes);
    const hn::CappedTag<uint8_t, width> d;
    for (int64_t at = 0; at < bytes; at += width) hn::StoreU(hn::LoadU(d, raw(in + at)), d, raw(out + at));
  } else {
    std::memcpy(out, in, bytes);
  }
}

/// Any number of bytes from `chunk` up: the last chunk overlaps the one before it.
template <int64_t chunk>
HWY_INLINE void copy_in_chunks(const std::byte* in, std::byte* out, int64_t bytes) {
  for (int64_t at = 0; at + chunk < bytes; at += chunk) copy_chunk<chunk>(in + at, out + at);
  copy_chunk<chunk>(in + bytes - chunk, out + bytes - chunk);
}

/// Units with any steps. They are of `chunk` bytes if `exact`, and else larger.
template <int64_t chunk, bool exact>
HWY_INLINE void move_units(const PermuteTile& tile, Lookahead& ahead) {
  const int64_t unit = exact ? chunk : tile.columns.out_step;
  const bool few_columns = tile.columns.count < 8 && tile.rows.count > tile.columns.count;
  const TileLoop inner = few_columns ? tile.rows : tile.columns;
  const TileLoop outer = few_columns ? tile.columns : tile.rows;
  for (int64_t line = 0; line < outer.count; ++line) {
    const std::byte* const in = tile.in + line * outer.in_step;
    std::byte* const out = tile.out + line * outer.out_step;
    if (chunk < cache_line_bytes) ahead.moved(inner.count * unit);
    for (int64_t at = 0; at < inner.count; ++at) {
      if (chunk == cache_line_bytes) ahead.moved(unit);
      copy_in_chunks<chunk>(in + at * inner.in_step, out + at * inner.out_step, unit);
    }
  }
}

/// Under a cache line.
HWY_INLINE void copy_few(const std::byte* in, std::byte* out, int64_t bytes) {
  if (bytes >= 16) return copy_in_chunks<16>(in, out, bytes);
  if (bytes >= 4) return copy_in_chunks<4>(in, out, bytes);
  if (bytes >= 1) return copy_in_chunks<1>(in, out, bytes);
}

/// Only whole lines of the output can be streamed, and ordinary stores are fastest in whole lines too.
template <bool streaming>
HWY_INLINE void copy_rows(const PermuteTile& tile, Lookahead& ahead) {
  constexpr int64_t burst_bytes = 4 * cache_line_bytes;
  const int64_t bytes = tile.columns.count * tile.columns.out_step;
  for (int64_t row = 0; row < tile.rows.count; ++row) {
    const std::byte* const in = tile.in + row * tile.rows.in_step;
    std::byte* const out = tile.out + row * tile.rows.out_step;
    if (streaming) {
      // Lines that a row shares with its neighbours have to be read, and a store that waits for one holds up the rest.
      const uintptr_t end = reinterpret_cast<uintptr_t>(out) + bytes;
      const uintptr_t next = reinterpret_cast<uintptr_t>(out) + 2 * tile.rows.out_step;
      if (end % cache_line_bytes != 0) prefetch_address(end);
      if (row + 2 < tile.rows.count && next % cache_line_bytes != 0) prefetch_address(next);
    }
    int64_t at = std::min<int64_t>(bytes, -reinterpret_cast<uintptr_t>(out) % cache_line_bytes);
    copy_few(in, out, at);
    while (at + cache_line_bytes <= bytes) {
      const int64_t last = std::min(at + burst_bytes, bytes) - cache_line_bytes;
      ahead.moved(last + cache_line_bytes - at);
      for (; at <= last; at += cache_line_bytes) {
        if constexpr (streaming && vector_bytes >= 16) {
          for (int64_t part = at; part < at + cache_line_bytes; part += vector_bytes) {
            hn::Stream(hn::LoadU(Bytes(), raw(in + part)), Bytes(), raw(out + part));
          }
        } else {
          copy_chunk<cache_line_bytes>(in + at, out + at);
        }
      }
    }
    copy_few(in + at, out + at, bytes - at);
  }
}

#if HWY_TARGET != HWY_SCALAR

/// A plane of at least one register tile each way. Where tiles do not divide it, the last overlaps the one before.
template <class T, int64_t width, int64_t piece>
HWY_INLINE void transpose(const PermuteTile& tile, Lookahead& ahead) {
  constexpr int64_t unit = sizeof(T);
  constexpr int64_t columns = width / unit;
  constexpr int64_t rows = piece / unit;
  constexpr int64_t band_rows = cache_line_bytes / unit;
  for (int64_t band = 0; band < tile.rows.count; band += band_rows) {
    const int64_t band_end = std::min(band + band_rows, tile.rows.count);
    for (int64_t next_column = 0; next_column < tile.columns.count; next_column += columns) {
      const int64_t column = std::min(next_column, tile.columns.count - columns);
      ahead.moved((band_end - band) * width);
      for (int64_t next_row = band; next_row < band_end; next_row += rows) {
        const int64_t row = std::min(next_row, tile.rows.count - rows);
        transpose_in_registers<T, width, piece>(
            tile.in + column * tile.columns.in_step + row * unit, tile.columns.in_step,
            tile.out + row * tile.rows.out_step + column * unit, tile.rows.out_step);
      }
    }
  }
}

/// Planes of `channels` columns into pixels, as an RGB image goes from NCHW to NHWC.
template <class T, int channels>
HWY_INLINE void interleave(const PermuteTile& tile, Lookahead& ahead) {
  const hn::ScalableTag<T> d;
  constexpr int64_t pixels = vector_bytes / sizeof(T);
  for (int64_t next = 0; next < tile.rows.count; next += pixels) {
    const int64_t pixel = std::min(next, tile.rows.count - pixels);
    ahead.moved(channels * vector_bytes);
    hn::Vec<decltype(d)> v[channels];
    TFTUNE_UNROLL
    for (int channel = 0; channel < channels; ++channel) {
      v[channel] =
          hn::BitCast(d, hn::LoadU(Bytes(), raw(tile.in + channel * tile.columns.in_step + pixel * sizeof(T))));
    }
    T* const out = reinterpret_cast<T*>(tile.out) + channels * pixel;
    if constexpr (channels == 2) hn::StoreInterleaved2(v[0], v[1], d, out);
    if constexpr (channels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, out);
    if constexpr (channels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, out);
  }
}

template <class T, int channels>
HWY_INLINE void deinterleave(const PermuteTile& tile, Lookahead& ahead) {
  const hn::ScalableTag<T> d;
  constexpr int64_t pixels = vector_bytes / sizeof(T);
  for (int64_t next = 0; next < tile.columns.count; next += pixels) {
    const int64_t pixel = std::min(next, tile.columns.count - pixels);
    ahead.moved(channels * vector_bytes);
    hn::Vec<decltype(d)> v[channels];
    const T* const in = reinterpret_cast<const T*>(tile.in) + channels * pixel;
    if constexpr (channels == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
    if constexpr (channels == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
    if constexpr (channels == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
    TFTUNE_UNROLL
    for (int channel = 0; channel < channels; ++channel) {
      hn::StoreU(hn::BitCast(Bytes(), v[channel]), Bytes(),
                 raw(tile.out + channel * tile.rows.out_step + pixel * sizeof(T)));
    }
  }
}

/// The widest register tile that fits the plane; null if none does.
template <class T, int64_t width>
PermuteKernel pick_transpose(const PermuteTile& tile) {
  constexpr int64_t unit = sizeof(T);
  if constexpr (width < std::max<int64_t>(4, 2 * unit)) {
    return nullptr;
  } else {
    constexpr int64_t piece = std::min(width, std::max<int64_t>(16, 8 * unit));
    constexpr int64_t least_piece = std::min<int64_t>(width, 16);
    if (tile.columns.count * unit >= width) {
      if (tile.rows.count * unit >= piece) return each_plane<transpose<T, width, piece>>;
      if (tile.rows.count * unit >= least_piece) return each_plane<transpose<T, width, least_piece>>;
    }
    return pick_transpose<T, width / 2>(tile);
  }
}

template <class T>
PermuteKernel pick_vectors(const PermuteTile& tile) {
  constexpr int64_t unit = sizeof(T);
  const auto& [in, out, columns, rows, planes] = tile;
  if (columns.count <= 4 && rows.out_step == columns.count * unit && rows.count * unit >= vector_bytes) {
    if (columns.count == 2) return each_plane<interleave<T, 2>>;
    if (columns.count == 3) return each_plane<interleave<T, 3>>;
    if (columns.count == 4) return each_plane<interleave<T, 4>>;
  }
  if (rows.count <= 4 && columns.in_step == rows.count * unit && columns.count * unit >= vector_bytes) {
    if (rows.count == 2) return each_plane<deinterleave<T, 2>>;
    if (rows.count == 3) return each_plane<deinterleave<T, 3>>;
    if (rows.count == 4) return each_plane<deinterleave<T, 4>>;
  }
  return pick_transpose<T, vector_bytes>(tile);
}

#else

template <class T>
PermuteKernel pick_vectors(const PermuteTile& /*tile*/) {
  return nullptr;
}

#endif

template <int64_t chunk>
PermuteKernel pick_units(int64_t unit) {
  if (unit == chunk) return each_plane<move_units<chunk, true>>;
  if constexpr (chunk > 1) return unit > chunk ? each_plane<move_units<chunk, false>> : pick_units<chunk / 2>(unit);
  return nullptr;
}

PermuteKernel pick_kernel(const PermuteTile& tile) {
  const int64_t unit = tile.columns.out_step;
  PermuteKernel kernel = nullptr;
  if (tile.rows.in_step == unit) {
    if (unit == 1) kernel = pick_vectors<uint8_t>(tile);
    if (unit == 2) kernel = pick_vectors<uint16_t>(tile);
    if (unit == 4) kernel = pick_vectors<uint32_t>(tile);
    if (unit == 8) kernel = pick_vectors<uint64_t>(tile);
  }
  return kernel != nullptr ? kernel : pick_units<cache_line_bytes>(unit);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
const tftune::PermuteKernels& tftune::permute_kernels<tftune::this_isa>() {
  static constexpr PermuteKernels kernels{pick_kernel, each_plane<copy_rows<false>>, each_plane<copy_rows<true>>,
                                          hwy::FlushStream};
  return kernels;
}
