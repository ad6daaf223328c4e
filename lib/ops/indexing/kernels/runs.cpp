#include "ops/indexing/kernels.hpp"

#include <hwy/cache_control.h>

#include <cstring>

#include "machine/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int64_t line_bytes = 64;

template <Combiner combiner, class V>
HWY_INLINE V combined(V old, V update) {
  if constexpr (combiner == Combiner::add) return hn::Add(old, update);
  if constexpr (combiner == Combiner::mul) return hn::Mul(old, update);
  if constexpr (combiner == Combiner::min || combiner == Combiner::max) {
    constexpr bool least = combiner == Combiner::min;
    // A comparison with a NaN is false, which picks the update.
    const V picked = hn::IfThenElse(least ? hn::Lt(old, update) : hn::Lt(update, old), old, update);
    if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
      // Equal values differ at most in the sign of a zero.
      const V tied = least ? hn::Or(old, update) : hn::And(old, update);
      return hn::IfThenElse(hn::IsNaN(old), old, hn::IfThenElse(hn::Eq(old, update), tied, picked));
    }
    return picked;
  }
}

template <Combiner combiner, class T>
HWY_INLINE void move_element(std::byte* to, const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  if constexpr (combiner != Combiner::replace) {
    const hn::CappedTag<T, 1> one;
    T old;
    std::memcpy(&old, to, sizeof old);
    value = hn::GetLane(combined<combiner>(hn::Set(one, old), hn::Set(one, value)));
  }
  std::memcpy(to, &value, sizeof value);
}

template <Combiner combiner, class T, bool streaming = false, int64_t bytes = line_bytes>
HWY_INLINE void move_line(std::byte* to, const std::byte* from) {
  const hn::CappedTag<T, bytes / sizeof(T)> d;
  T* const out = reinterpret_cast<T*>(to);
  TFTUNE_UNROLL
  for (size_t i = 0; i < bytes / sizeof(T); i += hn::MaxLanes(d)) {
    const auto value = hn::LoadU(d, reinterpret_cast<const T*>(from) + i);
    if constexpr (streaming) {
      hn::Stream(value, d, out + i);
    } else if constexpr (combiner == Combiner::replace) {
      hn::StoreU(value, d, out + i);
    } else {
      hn::StoreU(combined<combiner>(hn::LoadU(d, out + i), value), d, out + i);
    }
  }
}

/// Less than a line.
template <Combiner combiner, class T>
HWY_INLINE void move_part(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t at = 0;
  for (; at + 16 <= bytes; at += 16) move_line<combiner, T, false, 16>(to + at, from + at);
  TFTUNE_UNROLL
  for (size_t left = 16 / sizeof(T) - 1; left > 0; --left, at += sizeof(T)) {
    if (at < bytes) move_element<combiner, T>(to + at, from + at);
  }
}

/// One operand's side of a list of runs.
template <int64_t Run::*offset>
struct Side {
  std::byte* base;
  int64_t step;
  HWY_INLINE std::byte* operator[](const Run& run) const { return base + run.*offset; }
};

/// What comes before the first line that a streaming store can fill.
template <bool streaming>
HWY_INLINE int64_t head_bytes(const std::byte* out, int64_t bytes) {
  return streaming ? HWY_MIN(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(out) % line_bytes)) : 0;
}

/// The hardware prefetches only a few lines along each page, so several runs at once keep more of them in flight: a
/// quarter more bandwidth from memory on Ice Lake. Each element still gets its updates in the list's order.
template <Combiner combiner, class T, bool streaming, class To, class From>
HWY_INLINE void move_side_by_side(const RunList& list, const To to, const From from) {
  const int64_t bytes = list.width * static_cast<int64_t>(sizeof(T));
  for (int64_t first = 0; first < list.count; first += list.streams) {
    const int64_t streams = HWY_MIN(list.streams, list.count - first);
    std::byte* out[max_run_streams];
    const std::byte* in[max_run_streams];
    int64_t common = bytes;
    for (int64_t stream = 0; stream < streams; ++stream) {
      const Run& run = list.runs[first + stream];
      const int64_t head = head_bytes<streaming>(to[run], bytes);
      if constexpr (streaming) move_part<combiner, T>(to[run], from[run], head);
      out[stream] = to[run] + head;
      in[stream] = from[run] + head;
      common = HWY_MIN(common, (bytes - head) / line_bytes * line_bytes);
    }
    for (int64_t at = 0; at < common; at += line_bytes) {
      // Near its end, each stream prefetches the start of its next run.
      const bool next = at + list.bytes_ahead >= bytes && first + list.streams + streams <= list.count;
      const Run* const fetched = list.runs + first + (next ? list.streams : 0);
      const int64_t ahead = at + list.bytes_ahead - (next ? bytes : 0);
      for (int64_t stream = 0; stream < streams; ++stream) {
        if (list.bytes_ahead != 0) {
          prefetch(from[fetched[stream]], ahead);
          if constexpr (!streaming) prefetch(to[fetched[stream]], ahead);
        }
        move_line<combiner, T, streaming>(out[stream] + at, in[stream] + at);
      }
    }
    for (int64_t stream = 0; stream < streams; ++stream) {
      const int64_t end = to[list.runs[first + stream]] + bytes - out[stream];
      const int64_t at = end / line_bytes * line_bytes;
      if (at > common) move_line<combiner, T, streaming>(out[stream] + common, in[stream] + common);
      move_part<combiner, T>(out[stream] + at, in[stream] + at, end - at);
    }
  }
}

/// A line that streaming stores will fill is not prefetched, since it need never be read.
template <Combiner combiner, class T, bool streaming, class To, class From>
HWY_INLINE void move_runs(const RunList& list, const To to, const From from) {
  constexpr auto size = static_cast<int64_t>(sizeof(T));
  const Run* const runs = list.runs;
  const int64_t count = list.count;
  const int64_t width = list.width;
  const int64_t runs_ahead = list.runs_ahead;
  const int64_t bytes_ahead = list.bytes_ahead;
  const bool fetch = runs_ahead + bytes_ahead != 0;
  const auto later = [&](int64_t index) -> const Run& { return runs[HWY_MIN(index + runs_ahead, count - 1)]; };
  if (list.streams > 1) return move_side_by_side<combiner, T, streaming>(list, to, from);
  if (width == 1) {
    for (int64_t index = 0; index < count; ++index) {
      if (fetch) prefetch(list.table, later(index).table + list.first * list.table_step);
      move_element<combiner, T>(to[runs[index]], from[runs[index]]);
    }
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    std::byte* const out = to[runs[index]];
    const std::byte* const in = from[runs[index]];
    const std::byte* const next_out = to[later(index)];
    const std::byte* const next_in = from[later(index)];
    const int64_t length = HWY_MIN(runs[index].length, width);
    if (to.step != size || from.step != size) {
      for (int64_t i = 0; i < length; ++i) {
        if (runs_ahead != 0) {
          prefetch(next_in, i * from.step);
          prefetch(next_out, i * to.step);
        }
        move_element<combiner, T>(out + i * to.step, in + i * from.step);
      }
      continue;
    }
    const int64_t bytes = length * size;
    const auto fetch_line = [&](int64_t at) {
      if (!fetch) return;
      prefetch<2>(next_in, at + bytes_ahead);
      if constexpr (!streaming) prefetch<2>(next_out, at + bytes_ahead);
    };
    int64_t at = head_bytes<streaming>(out, bytes);
    if constexpr (streaming) {
      fetch_line(0);
      move_part<combiner, T>(out, in, at);
    }
    for (; at + line_bytes <= bytes; at += line_bytes) {
      fetch_line(at);
      move_line<combiner, T, streaming>(out + at, in + at);
    }
    if (at < bytes) {
      fetch_line(at);
      move_part<combiner, T>(out + at, in + at, bytes - at);
    }
    fetch_line(bytes - 1);  // A run that starts within a line reaches into one more.
  }
}

template <Combiner combiner, class T, bool streaming, bool to_table>
void runs_kernel(const RunList& given) {
  const RunList list = given;  // A copy cannot alias the output, so it stays in registers.
  const Side<&Run::table> table{list.table + list.first * list.table_step, list.table_step};
  const Side<&Run::slices> slices{list.slices + list.first * list.slices_step, list.slices_step};
  if constexpr (to_table) {
    move_runs<combiner, T, streaming>(list, table, slices);
  } else {
    move_runs<combiner, T, streaming>(list, slices, table);
  }
  if constexpr (streaming) hwy::FlushStream();
}

template <Combiner combiner, class T, bool to_table, class Index>
HWY_INLINE void move_elements(const ElementLine line) {
  const auto index_at = [&](int64_t i) -> int64_t {
    return *reinterpret_cast<const Index*>(line.indices + i * line.indices_step);
  };
  const auto held = [&](int64_t index) { return HWY_MIN(HWY_MAX(index, 0), line.last); };
  const int64_t fetching = line.ahead == 0 ? 0 : line.count - line.ahead;
  for (int64_t i = 0; i < line.count; ++i) {
    if (i < fetching)
      prefetch(line.table, (i + line.ahead) * line.table_step + held(index_at(i + line.ahead)) * line.stride);
    int64_t index = index_at(i);
    if (HWY_UNLIKELY(static_cast<uint64_t>(index) > static_cast<uint64_t>(line.last))) {
      if (!line.clamp) continue;
      index = held(index);
    }
    std::byte* const in_table = line.table + (i * line.table_step + index * line.stride);
    std::byte* const in_slices = line.slices + i * line.slices_step;
    move_element<combiner, T>(to_table ? in_table : in_slices, to_table ? in_slices : in_table);
  }
}

template <Combiner combiner, class T, bool to_table>
void elements_kernel(const ElementLine& line) {
  line.wide_indices ? move_elements<combiner, T, to_table, int64_t>(line)
                    : move_elements<combiner, T, to_table, int32_t>(line);
}

template <Combiner combiner, class T, bool streaming = false, bool to_table = true>
constexpr IndexingKernels kernels_for{runs_kernel<combiner, T, streaming, to_table>,
                                      elements_kernel<combiner, T, to_table>};

/// Signed integers add and multiply as `Wrapping` ones.
template <class T, class Wrapping = T>
constexpr IndexingKernels combining_kernels[] = {kernels_for<Combiner::add, Wrapping>,
                                                 kernels_for<Combiner::mul, Wrapping>, kernels_for<Combiner::min, T>,
                                                 kernels_for<Combiner::max, T>};

template <class T>
constexpr IndexingKernels copying_kernels[2][2] = {
    {kernels_for<Combiner::replace, T, false, false>, kernels_for<Combiner::replace, T, false, true>},
    {kernels_for<Combiner::replace, T, true, false>, kernels_for<Combiner::replace, T, true, true>}};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::IndexingKernels tftune::indexing_kernels<tftune::this_isa>(DType dtype, std::optional<Combiner> combiner,
                                                                   bool streaming) {
  if (combiner.value_or(Combiner::replace) == Combiner::replace) {
    const auto& kernels = size_of(dtype) == 4 ? copying_kernels<uint32_t> : copying_kernels<uint64_t>;
    return kernels[streaming ? 1 : 0][combiner ? 1 : 0];
  }
  constexpr const IndexingKernels* by_type[] = {combining_kernels<float>,
                                                combining_kernels<double>,
                                                combining_kernels<int32_t, uint32_t>,
                                                combining_kernels<int64_t, uint64_t>,
                                                combining_kernels<uint32_t>,
                                                combining_kernels<uint64_t>};
  return by_type[static_cast<int>(dtype)][static_cast<int>(*combiner)];
}
