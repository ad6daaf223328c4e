#include "ops/matmul/packed_product.hpp"

#include "base/fail.hpp"
#include "machine/amx.hpp"
#include "ops/matmul/op.hpp"
#include "ops/matmul/product_call.hpp"

namespace tftune {
namespace {

constexpr int64_t widest_tile = 128;

int64_t knob_or(const Config& config, const std::string& name, int64_t off) {
  return config.contains(name) ? int_knob(config, name) : off;
}

/// With the padding of floats, and at least one group, so that an empty product has a blocking too.
int64_t padded_depth(const PanelLayout& layout) {
  return round_up(std::max(layout.weights.k, layout.format.block_weights), layout.format.encoding.group);
}

/// Parts of k are equal, and whole granules.
int64_t parts_of_k(const PanelLayout& layout, int64_t most) {
  const int64_t granule = k_granule(layout.format, !layout.packed);
  while (most > 1 && padded_depth(layout) % (most * granule) != 0) --most;
  return most;
}

bool has_method(const Config& config, std::string_view method) {
  return !config.contains("method") || text_knob(config, "method") == method;
}

}  // namespace

/// One thread's share of a call. Each strip of weights stays in cache while the row tiles pass it.
class PackedProduct::Worker {
 public:
  Worker(const PackedProduct& product, const Call& call, int thread)
      : product_(product), call_(call), own_(call.scratch + product.at_.threads + thread * product.at_.thread_bytes) {}

  void run(Team::Member& member) {
    std::optional<AmxShape> shape;
    if (is_amx(product_.microkernel_.tier)) shape.emplace();
    const auto rows_of = [&](int64_t product) { return call_.segment(product).rows; };
    product_.blocking_.take(member, rows_of, [&](const Block& block) {
      segment_ = call_.segment(block.product);
      k_part_ = shape_.grouped() ? 0 : block.product;
      if (!block.a_ready) prepare(block);
      depth_ = {depth_bytes(block.depth.begin), depth_bytes(block.next_k), block.depth.size() / encoding_.group,
                x_bytes(block.depth.size())};
      for (int64_t column = block.columns.begin; column < block.columns.end; column += nr_)
        run_strip(block, {column, std::min(column + nr_, block.columns.end)});
      if (product_.k_parts_ > 1 && block.depth.end == product_.part_depth_ && block.rows.end == block.piece_rows.end)
        add_parts(block);
    });
  }

 private:
  using Block = Blocking::Block;

  int64_t x_bytes(int64_t depth) const { return divide_up(depth, form_.block_length) * form_.block_bytes; }

  void prepare(const Block& block) const {
    const int64_t first = k_part_ * product_.part_depth_ + block.depth.begin;
    std::byte* tile = own_ + block.a_offset;
    block.for_each_tile([&](Range rows) {
      for (int64_t row = 0; row < rows.size(); ++row) {
        prepare_row(call_.x_row(segment_.first + rows.begin + row), {first, first + block.depth.size()},
                    tile + row * form_.block_bytes, rows.size());
      }
      tile += rows.size() * x_bytes(block.depth.size());
    });
  }

  void prepare_row(int64_t row, Range depth, std::byte* to, int64_t tile_rows) const {
    const int64_t stride = tile_rows * form_.block_bytes;
    const int64_t k = shape_.weights.k;
    const auto* floats = reinterpret_cast<const float*>(call_.arrays.x.bytes.data());
    const auto* shorts = reinterpret_cast<const uint16_t*>(call_.arrays.x.bytes.data());
    const int64_t start = row * shape_.ldx;
    int64_t at = depth.begin;
    if (shape_.x == FloatType::f32) {
      at += round_down(std::min(depth.end, k) - at, form_.block_length);
      form_.prepare(floats + start + depth.begin, (at - depth.begin) / form_.block_length, to, stride);
    }
    // bf16, and a last block that k does not fill, go through a copy.
    constexpr int64_t most = 256;
    for (float copy[most]; at < depth.end; at += most) {
      const int64_t length = round_up(std::min(most, depth.end - at), form_.block_length);
      const int64_t present = std::min({most, depth.end - at, k - at});
      if (shape_.x == FloatType::f32) {
        std::copy_n(floats + start + at, present, copy);
      } else {
#pragma omp simd
        for (int64_t index = 0; index < present; ++index) copy[index] = bf16_to_float(shorts[start + at + index]);
      }
      std::fill(copy + present, copy + length, 0.0F);
      // Dot products read the last whole block's worth of a row, and so want the zeros first.
      const int64_t end = round_up(present, form_.block_length);
      if (product_.dots_ && present < end && at + end - depth.begin > form_.block_length)
        std::rotate(copy + end - form_.block_length, copy + present, copy + end);
      form_.prepare(copy, length / form_.block_length, to + tile_rows * x_bytes(at - depth.begin), stride);
    }
  }

  int64_t depth_bytes(int64_t depth) const {
    const int64_t before = k_part_ * product_.part_depth_ + depth;
    return layout_.packed ? before / encoding_.group * layout_.group_bytes : stored_bytes(layout_.format, before);
  }

  const std::byte* panel(int64_t index) {
    if (index < layout_.panels) return call_.w.panel(segment_.expert, index);
    if (std::exchange(loose_expert_, segment_.expert) != segment_.expert)
      layout_.pack(call_.w.panel(segment_.expert, index), layout_.loose_rows, own_ + product_.at_.loose);
    return own_ + product_.at_.loose;
  }

  /// A single tile fetches its own weights a little ahead. Several share the fetching of the next strip.
  MatmulTile::Prefetch aim(const Block& block, Range columns) const {
    const auto address = [&](int64_t column, int64_t offset) {
      return reinterpret_cast<uintptr_t>(call_.w.panel(segment_.expert, 0)) +
             (column >> panel_shift_) * layout_.panel_bytes + offset;
    };
    const uintptr_t own = address(columns.begin, depth_.offset);
    const uintptr_t next = columns.end < block.columns.end ? address(columns.end, depth_.offset)
                                                           : address(block.next_column, depth_.next_offset);
    const int64_t strip_bytes = depth_.groups * layout_.group_bytes;
    const int64_t lead = std::min(product_.prefetch_bytes_, strip_bytes);
    if (lead == 0) return {own, next, INT64_MAX, 0, 0};
    if (block.tiles > 1) return {next, next, INT64_MAX, divide_up(step_, block.tiles), layout_.panel_bytes};
    return {own + lead, next, strip_bytes - lead, step_, layout_.panel_bytes};
  }

  /// The sums of a strip's row. Rows follow each other.
  float* sums_of(const Block& block, int64_t piece, int64_t column, int64_t row) const {
    float* const sums = product_.k_parts_ > 1 ? call_.array<float>(product_.at_.parts) + piece * product_.piece_floats_
                                              : reinterpret_cast<float*>(own_ + product_.at_.sums);
    if (product_.piece_floats_ == 0) return sums;
    return sums + (column - block.columns.begin) * block.piece_rows.size() + (row - block.piece_rows.begin) * nr_;
  }

  /// The strip's weights in place. Dot products prefetch a little ahead, and a panel is filled a whole strip ahead.
  Strip strip_in_place(const Block& block, Range columns) const {
    const int64_t row_bytes = layout_.row_bytes;
    const int64_t depth =
        std::min(block.depth.size(), shape_.weights.k - k_part_ * product_.part_depth_ - block.depth.begin);
    const int64_t ahead = product_.dots_ ? product_.prefetch_bytes_
                          : columns.end < block.columns.end
                              ? nr_ * row_bytes
                              : (block.next_column - columns.begin) * row_bytes + depth_.next_offset - depth_.offset;
    const std::byte* const first = call_.w.panel(segment_.expert, 0) + columns.begin * row_bytes + depth_.offset;
    return {&layout_, first, row_bytes, columns.size(), depth, ahead};
  }

  /// Points the task to packed panels. In place of one that W does not have, the tile computes the first one again.
  void find_panels(const Block& block, Range columns, AmxTask& task) {
    const int64_t index = columns.begin >> panel_shift_;
    task.w = panel(index) + depth_.offset;
    for (int64_t at = 1; at * layout_.rows < columns.size(); ++at)
      task.panel_at[at] = reinterpret_cast<intptr_t>(panel(index + at)) - reinterpret_cast<intptr_t>(panel(index));
    task.first_row = columns.begin - index * layout_.rows;
    task.prefetch = aim(block, columns);
  }

  /// Likewise, to panels that it makes of a strip in place.
  void fill_panels(Strip strip, AmxTask& task) const {
    std::byte* const panels = own_ + product_.at_.loose;
    task.w = panels;
    task.first_row = 0;
    const auto cached = reinterpret_cast<uintptr_t>(panels);
    task.prefetch = {cached, cached, INT64_MAX, 0, 0};
    for (int64_t at = 0, left = strip.rows; left > 0; ++at, left -= layout_.rows) {
      if (at > 0) strip.first += layout_.rows * strip.row_bytes;
      strip.rows = std::min(left, layout_.rows);
      task.panel_at[at] = at * product_.filled_panel_bytes_;
      product_.kernels_.in_place.fill(strip, panels + task.panel_at[at]);
    }
  }

  /// A tile for panels that were filled has one height. For fewer rows, its other sums must harm nothing.
  void run_tallest(MatmulKernel kernel, AmxTask& tile) const {
    if (tile.rows == product_.microkernel_.mr) return kernel(tile);
    float* const sums = std::exchange(tile.sums, reinterpret_cast<float*>(own_ + product_.at_.spare_sums));
    std::fill(std::copy_n(sums, tile.rows * nr_, tile.sums), tile.sums + product_.microkernel_.mr * nr_, 0.0F);
    kernel(tile);
    std::copy_n(std::exchange(tile.sums, sums), tile.rows * nr_, sums);
  }

  void run_strip(const Block& block, Range columns) {
    const MatmulKernels& kernels = product_.kernels_;
    const int64_t mr = product_.microkernel_.mr;
    AmxTask packed;  // Clearing all of it would cost a short strip 1%.
    const bool amx = is_amx(product_.microkernel_.tier);
    packed.panel_at = {};
    Strip strip{};
    if (layout_.packed) {
      find_panels(block, columns, packed);
    } else {
      strip = strip_in_place(block, columns);
      packed.prefetch = {};
      if (!product_.dots_) fill_panels(strip, packed);
    }
    const MatmulKernel filled_tile = layout_.packed ? nullptr : kernels.in_place.tile;
    // AMX counts groups of at least 32.
    packed.groups = amx && encoding_.group < 32 ? block.depth.size() / 32 : depth_.groups;
    packed.columns = columns.size();
    packed.unpack_to = own_ + product_.at_.unpacked;
    const int64_t sharing_tiles = amx || block.tile_rows == mr ? block.tiles
                                  : block.tile_rows == mr - 1  ? block.taller_tiles
                                                               : 0;
    packed.keeps = product_.unpacks_ && sharing_tiles > 1;
    packed.starts = block.depth.begin == 0;
    const bool biased = !call_.arrays.bias.empty() && k_part_ == 0;
    packed.bias = biased ? &call_.arrays.bias[segment_.expert * shape_.weights.n + columns.begin] : nullptr;
    packed.x = own_ + block.a_offset;
    packed.sums = nullptr;
    packed.rows = 0;
    const bool ends = block.depth.end == product_.part_depth_ && product_.k_parts_ == 1;
    std::byte* y[amx_rows];
    packed.y = ends ? y : nullptr;
    packed.y_type = shape_.y;

    AmxTask in_cache;
    if (packed.keeps) {
      in_cache = packed;
      in_cache.w = packed.unpack_to;
      in_cache.groups = block.depth.size() / kernels.unpacked.group;
      in_cache.panel_at[1] = in_cache.groups * kernels.unpacked.group_bytes();
      for (int64_t at = 0; !amx && at < panels_; ++at)
        kernels.unpack(packed.w + packed.panel_at[at], packed.groups, packed.unpack_to + in_cache.panel_at[at]);
    }

    const std::byte* x = packed.x;
    MatmulTile::Prefetch fetch = packed.prefetch;
    block.for_each_tile([&](Range rows) {
      const bool cached = packed.keeps && (amx ? rows.begin > block.rows.begin : rows.size() == mr);
      AmxTask& tile = cached ? in_cache : packed;
      tile.x = std::exchange(x, x + rows.size() * depth_.row_bytes);
      tile.sums = sums_of(block, block.piece, columns.begin, rows.begin);
      tile.rows = rows.size();
      tile.prefetch = fetch;
      fetch.ahead += block.depth.size() * fetch.step / 256;
      const auto y_row = [&](int64_t row) { return call_.y_row(segment_.first + rows.begin + row); };
      if (amx) {
        for (int64_t row = 0; ends && row < rows.size(); ++row) y[row] = call_.y_at(y_row(row), columns.begin);
        return (cached ? kernels.unpacked_tile : filled_tile != nullptr ? filled_tile : kernels.any_rows)(tile);
      }
      if (tile.starts) std::fill_n(tile.sums, rows.size() * nr_, 0.0F);
      for (int64_t row = 0; tile.starts && tile.bias != nullptr && row < rows.size(); ++row)
        std::copy_n(tile.bias, columns.size(), tile.sums + row * nr_);
      if (product_.dots_) {
        kernels.in_place.dots({strip, tile.x, tile.rows, tile.sums});
      } else if (filled_tile != nullptr) {
        run_tallest(filled_tile, tile);
      } else {
        (cached ? kernels.unpacked_tile : kernels.tiles[rows.size()][panels_])(tile);
      }
      for (int64_t row = 0; ends && row < rows.size(); ++row) call_.store(tile.sums + row * nr_, y_row(row), columns);
    });
  }

  /// The thread that finishes the last part of k adds them up, always in their order.
  void add_parts(const Block& block) const {
    const int64_t pieces = product_.blocking_.pieces_of_product();
    const int64_t piece = block.piece % pieces;
    std::atomic_ref arrivals(call_.array<int64_t>(product_.at_.arrivals)[piece]);
    if (arrivals.fetch_add(1, std::memory_order_acq_rel) + 1 < product_.k_parts_) return;
    for (int64_t column = block.columns.begin; column < block.columns.end; column += nr_) {
      for (int64_t row = block.piece_rows.begin; row < block.piece_rows.end; ++row) {
        float total[widest_tile];
        std::copy_n(sums_of(block, piece, column, row), nr_, total);
        for (int64_t part = 1; part < product_.k_parts_; ++part) {
          const float* sums = sums_of(block, part * pieces + piece, column, row);
#pragma omp simd
          for (int64_t at = 0; at < nr_; ++at) total[at] += sums[at];
        }
        call_.store(total, row, {column, std::min(column + nr_, block.columns.end)});
      }
    }
  }

  const PackedProduct& product_;
  const ProductShape& shape_ = product_.shape_;
  const PanelLayout& layout_ = shape_.layout;
  const ActivationForm& form_ = product_.form_;
  const Encoding& encoding_ = product_.encoding_;
  const int64_t nr_ = product_.strip_columns_;
  const int64_t panels_ = divide_up(nr_, layout_.rows);
  const int panel_shift_ = std::countr_zero<uint64_t>(layout_.rows);
  const int64_t step_ = 256 * layout_.group_bytes / layout_.format.encoding.group;
  const Call& call_;
  std::byte* own_;
  Segment segment_{};
  int64_t k_part_ = 0;
  int64_t loose_expert_ = -1;
  /// Of the current block, so that a strip divides nothing: where it and the next block start in a panel, its groups,
  /// and the size of a prepared row.
  struct {
    int64_t offset, next_offset, groups, row_bytes;
  } depth_{};
};

PackedProduct::PackedProduct(ProductShape shape, Choice choice, Range expert_rows)
    : shape_(std::move(shape)),
      choice_(std::move(choice)),
      expert_rows_(expert_rows),
      microkernel_(named_microkernel(shape_.layout.format, choice_.config)),
      kernels_(shape_.layout.format.family->kernels(shape_.layout.format, shape_.layout.isa, microkernel_.tier)),
      dots_(!shape_.layout.packed && kernels_.in_place.dots != nullptr && has_method(choice_.config, "direct")),
      tile_rows_(dots_ ? most_dots_rows : microkernel_.mr),
      strip_columns_(dots_ ? dots_columns : microkernel_.nr),
      form_(dots_ ? kernels_.in_place.dots_form : kernels_.form),
      encoding_(shape_.layout.packed ? shape_.layout.format.encoding : kernels_.in_place.encoding),
      unpacks_(has_method(choice_.config, "unpack") && microkernel_.mr > 1 && kernels_.unpacked_tile != nullptr &&
               (shape_.layout.packed || kernels_.unpacked_tile != kernels_.in_place.tile)),
      prefetch_bytes_(knob_or(choice_.config, "prefetch", 0)),
      k_parts_(shape_.grouped() ? 1 : parts_of_k(shape_.layout, knob_or(choice_.config, "k_parts", 1))),
      part_depth_(padded_depth(shape_.layout) / k_parts_),
      // An expert may get several times the expected rows, and should still read its weights only once.
      segment_rows_(std::clamp<int64_t>(shape_.m, 1, 4 * dimension(choice_.problem, "m") + 16)),
      blocking_(make_blocking()),
      piece_floats_(k_parts_ > 1 || blocking_.kc < part_depth_
                        ? blocking_.piece_rows() * round_up(blocking_.nc, strip_columns_)
                        : 0),
      filled_panel_bytes_(blocking_.kc / encoding_.group * encoding_.group_bytes() * shape_.layout.rows / line_rows) {
  int64_t end = 0;
  const auto reserve = [&](int64_t bytes) { return std::exchange(end, end + round_up(bytes, Team::alignment)); };
  // A tile may read past its rows of X, and AMX decodes into the scratch with either method.
  const bool amx = is_amx(microkernel_.tier);
  reserve(blocking_.a_scratch_bytes + microkernel_.mr * form_.block_bytes);
  const int64_t unpacked_groups = microkernel_.nr / line_rows * blocking_.kc / kernels_.unpacked.group;
  at_.unpacked = reserve(unpacks_ || amx ? unpacked_groups * kernels_.unpacked.group_bytes() : 0);
  const PanelLayout& layout = shape_.layout;
  at_.loose = reserve(layout.packed ? (layout.loose_rows > 0 ? layout.panel_bytes : 0)
                      : dots_       ? 0
                                    : divide_up(microkernel_.nr, layout.rows) * filled_panel_bytes_);
  at_.spare_sums = reserve(layout.packed ? 0 : 4 * microkernel_.mr * microkernel_.nr);
  at_.sums = reserve(k_parts_ > 1 ? 0 : 4 * std::max(piece_floats_, tile_rows_ * strip_columns_));
  at_.thread_bytes = Blocking::thread_bytes(std::exchange(end, 0));

  const int64_t routes = shape_.m * shape_.experts_used;
  const int64_t shared_pieces = k_parts_ > 1 ? blocking_.pieces_of_product() : 0;
  at_.order = reserve(8 * routes);
  at_.counts = reserve(routes > 0 ? 8 * shape_.weights.experts : 0);
  at_.segments = reserve(int64_t{sizeof(Segment)} * std::min(routes, shape_.weights.experts + routes / segment_rows_));
  at_.arrivals = reserve(8 * shared_pieces);
  at_.parts = reserve(4 * k_parts_ * shared_pieces * piece_floats_);
  at_.threads = end;
}

/// The blocking's products are the segments of a mixture, or the parts of k.
Blocking PackedProduct::make_blocking() const {
  Problem problem = choice_.problem;
  problem.shape["m"] = {segment_rows_};
  problem.shape["k"] = {part_depth_};
  problem.shape["batch"] = {dimension(problem, "batch") * k_parts_};
  const Format& format = shape_.layout.format;
  const int64_t granule = std::max(k_granule(format, !shape_.layout.packed), form_.block_length);
  // To fill a panel takes about as long as to read 10 bits a weight, whatever the format.
  const bool decodes = !shape_.layout.packed && kernels_.in_place.tile != nullptr;
  const double row_cost = microkernel_.row_cost / std::max(format.encoding.bits, decodes ? 10 : 1);
  return {problem,
          choice_.config,
          {.mr = tile_rows_,
           .nr = dots_ ? dots_streams : microkernel_.nr,
           .k = granule,
           .a_bytes = granule / form_.block_length * form_.block_bytes,
           .row_cost = row_cost}};
}

int64_t PackedProduct::scratch_bytes() const {
  return Team::scratch_bytes(blocking_.threads, at_.threads + blocking_.threads * at_.thread_bytes);
}

void PackedProduct::run(const PackedWeights& w, const MatmulArrays& arrays, const LentThread& thread) const {
  check(w, arrays);
  const Team team("matmul", thread, scratch_bytes());
  if (shape_.m == 0 || shape_.weights.n == 0) return;
  const Call call(*this, w, arrays, team.scratch());
  if (shape_.weights.k == 0) {
    if (team.leads()) call.store_bias();
    return;
  }
  if (team.leads()) calls_.count();
  team.share(blocking_.threads, team.leads() ? call.start() : 0,
             [&](Team::Member& member) { Worker(*this, call, member.index).run(member); });
}

}  // namespace tftune
