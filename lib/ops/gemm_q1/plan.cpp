// Packs Q1_0 weights, and runs the tiles of kernels.hpp over a product's blocks.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "ops/gemm_q1/kernels.hpp"
#include "ops/list.hpp"
#include "ops/product/grid.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"
#include "tftune/gemm_q1.hpp"

namespace tftune {
namespace {

void check_q1_shape(int64_t m, int64_t n, int64_t k) {
  if (m < 0 || n < 0) reject("gemm_q1: m and n must be at least 0; got m={},n={}", m, n);
  require_whole_groups(k);
  checked_elements(std::array{n, k}, "gemm_q1: n times k");
}

Q1Microkernel q1_microkernel(const CpuInfo& cpu, const Config& config) {
  const auto microkernels = q1_microkernels(cpu);
  return *std::ranges::find(microkernels, text_knob(config, "microkernel"), &Q1Microkernel::name);
}

}  // namespace

struct PackedQ1::Impl {
  Isa isa;
  int64_t n, k;
  int64_t panel_bytes = q1_bytes(k) * panel_rows(isa);
  /// Where padding the last panel would add over a tenth, its rows stay as blocks, and each call packs them.
  int64_t loose_rows = 10 * round_up(n, panel_rows(isa)) > 11 * n ? n % panel_rows(isa) : 0;
  int64_t panels = divide_up(n - loose_rows, panel_rows(isa));
  Buffer data{panels * panel_bytes + loose_rows * q1_bytes(k)};

  std::byte* panel(int64_t index) const { return data.as<std::byte>() + index * panel_bytes; }
};

PackedQ1::PackedQ1(const Context& context, std::span<const std::byte> blocks, int64_t n, int64_t k) {
  check_q1_shape(0, n, k);
  if (std::ssize(blocks) != q1_bytes(n * k)) {
    reject("gemm_q1: n={},k={} takes {} bytes of Q1_0 blocks; got {}", n, k, q1_bytes(n * k), blocks.size());
  }
  impl_ = std::make_shared<Impl>(Impl{kernel_isa(context), n, k});
  const int64_t rows = panel_rows(impl_->isa);
  parallel_parts(packing_threads(context, std::ssize(blocks)), impl_->panels, [&](Range share) {
    for (int64_t index = share.begin; index < share.end; ++index) {
      pack_panel(blocks.data() + index * impl_->panel_bytes, std::min(rows, n - index * rows), k / q1_group, rows,
                 impl_->panel(index));
    }
  });
  std::ranges::copy(blocks.last(impl_->loose_rows * q1_bytes(k)), impl_->panel(impl_->panels));
}

int64_t PackedQ1::n() const { return impl_->n; }
int64_t PackedQ1::k() const { return impl_->k; }
int64_t PackedQ1::bytes() const { return impl_->data.bytes(); }

struct GemmQ1Plan::Impl {
  Impl(const Context& context, int64_t rows, int64_t columns, int64_t depth, const PlanOptions& options)
      : m(rows),
        n(columns),
        k(depth),
        isa(kernel_isa(context)),
        choice(profile_of(context).choose(gemm_q1_op(),
                                          {.shape = {{"m", {std::max<int64_t>(m, 1)}},
                                                     {"n", {std::max<int64_t>(n, 1)}},
                                                     {"k", {std::max(k, q1_group)}}}},
                                          options, CacheState::cold)),
        microkernel(q1_microkernel(context.cpu(), choice.config)) {}

  struct Call {
    const float* x;
    const PackedQ1::Impl& w;
    const std::byte* loose_panel;
    float* y;
    const float* bias;
  };

  void make_tables(const Call& call, const Blocking::Block& block, Tables* tables) const {
    block.for_each_tile([&](Range rows) {
      for (int64_t at = block.depth.begin; at < block.depth.end; at += q1_group) {
        for (int64_t row = rows.begin; row < rows.end; ++row) kernels.make_tables(call.x + row * k + at, *tables++);
      }
    });
  }

  void multiply(const Call& call, const Blocking::Block& block, const Tables* tables) const {
    const int64_t rows_of_w = panel_rows(isa);
    const int64_t depth_bytes = block.depth.begin / q1_group * q1_block_bytes * rows_of_w;
    const auto address = [&](int64_t column, int64_t at) {
      return reinterpret_cast<uintptr_t>(call.w.panel(0)) + column / rows_of_w * call.w.panel_bytes +
             at / q1_group * q1_block_bytes * rows_of_w;
    };
    Q1Tile tile{};
    tile.panel_stride = call.w.panel_bytes;
    tile.groups = block.depth.size() / q1_group;
    tile.ldy = n;
    for (int64_t column = block.columns.begin; column < block.columns.end; column += tile.columns) {
      const int64_t index = column / rows_of_w;
      const int64_t nv = std::clamp<int64_t>(std::min(divide_up(block.columns.end, rows_of_w), call.w.panels) - index,
                                             1, microkernel.nv);
      tile.columns = std::min(nv * rows_of_w, block.columns.end - column);
      tile.panels = (index < call.w.panels ? call.w.panel(index) : call.loose_panel) + depth_bytes;
      tile.next_panels = column + tile.columns < block.columns.end ? address(column + tile.columns, block.depth.begin)
                                                                   : address(block.next_column, block.next_k);
      tile.tables = tables;
      block.for_each_tile([&](Range rows) {
        tile.y = call.y + rows.begin * n + column;
        const bool first = block.depth.begin == 0;
        tile.start = !first ? tile.y : call.bias != nullptr ? call.bias + column : nullptr;
        tile.start_stride = first ? 0 : n;
        kernels.tiles[microkernel.vnni ? 1 : 0][rows.size()][nv](tile);
        tile.tables += rows.size() * tile.groups;
      });
    }
  }

  void run(const float* x, const PackedQ1::Impl& w, float* y, const float* bias) const {
    const int64_t loose_bytes = w.loose_rows > 0 ? round_up(w.panel_bytes, cache_line_bytes) : 0;
    const int64_t thread_bytes = Blocking::thread_bytes(blocking.a_scratch_bytes);
    std::byte* scratch = thread_scratch(loose_bytes + blocking.threads * thread_bytes);
    if (w.loose_rows > 0) pack_panel(w.panel(w.panels), w.loose_rows, k / q1_group, panel_rows(isa), scratch);
    const Call call{x, w, scratch, y, bias};
    blocking.run([&](int thread, const Blocking::Block& block) {
      auto* tables = reinterpret_cast<Tables*>(scratch + loose_bytes + thread * thread_bytes + block.a_offset);
      if (!block.a_ready) make_tables(call, block, tables);
      multiply(call, block, tables);
    });
  }

  int64_t m, n, k;
  Isa isa;
  Choice choice;
  Q1Microkernel microkernel;
  CallCounter calls{choice.problem};
  const Q1Kernels& kernels = *with_isa(isa, []<Isa chosen>() { return &q1_kernels<chosen>(); });
  // Making a row's tables takes about as long as reading 48 rows of weights from memory.
  Blocking blocking{choice.problem,
                    choice.config,
                    {.mr = microkernel.mr,
                     .nr = microkernel.nv * panel_rows(isa),
                     .k = q1_group,
                     .a_bytes = sizeof(Tables),
                     .row_cost = 48}};
};

GemmQ1Plan::GemmQ1Plan(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options) {
  check_q1_shape(m, n, k);
  impl_ = std::make_shared<Impl>(context, m, n, k, options);
}

GemmQ1Plan GemmQ1Plan::cached(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options) {
  return cached_plan(
      context, PlanKey("gemm_q1", m, n, k, options), [&] { return GemmQ1Plan(context, m, n, k, options); },
      [](const GemmQ1Plan&) { return sizeof(Impl); });
}

void GemmQ1Plan::run(std::span<const float> x, const PackedQ1& w, std::span<float> y,
                     std::span<const float> bias) const {
  const auto [m, n, k] = std::tuple(impl_->m, impl_->n, impl_->k);
  if (w.n() != n || w.k() != k)
    reject("gemm_q1: the plan is for n={},k={}; the weights have n={},k={}", n, k, w.n(), w.k());
  if (w.impl_->isa != impl_->isa) {
    reject("gemm_q1: the weights were packed for {}, and the plan runs {}", to_string(w.impl_->isa),
           to_string(impl_->isa));
  }
  if (std::ssize(x) < m * k) reject("gemm_q1: x must have at least {} elements; got {}", m * k, x.size());
  if (std::ssize(y) < m * n) reject("gemm_q1: y must have at least {} elements; got {}", m * n, y.size());
  if (!bias.empty() && std::ssize(bias) != n)
    reject("gemm_q1: the bias must have n={} elements; got {}", n, bias.size());
  const auto output = std::as_bytes(y.first(m * n));
  if (overlap(std::as_bytes(x.first(m * k)), output) || overlap(std::as_bytes(bias), output)) {
    reject("gemm_q1: y must not overlap x or the bias");
  }
  if (k == 0 || output.empty()) {
    for (int64_t place = 0; place < m * n; ++place) y[place] = bias.empty() ? 0 : bias[place % n];
    return;
  }
  impl_->calls.count();
  impl_->run(x.data(), *w.impl_, y.data(), bias.empty() ? nullptr : bias.data());
}

const Choice& GemmQ1Plan::choice() const { return impl_->choice; }

}  // namespace tftune
