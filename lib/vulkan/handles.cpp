// The public classes Gpu, GpuBuffer and GpuCommands, as far as they need no Context.
#include "tftune/gpu.hpp"

#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "vulkan/lifetime.hpp"
#include "vulkan/recorder.hpp"

namespace tftune {
namespace {

/// Large enough that a submission's 50 us are negligible beside a piece's transfer, and small enough to keep.
constexpr int64_t staging_piece_bytes = 16 * mebi;

/// Calls move(piece, offset, staging, list) for each piece of a transfer between `buffer` and `host_bytes` of the host.
template <class Move>
void in_staged_pieces(const GpuBuffer& buffer, const char* call, size_t host_bytes, const Move& move) {
  if (static_cast<int64_t>(host_bytes) != buffer.bytes()) {
    reject("{}: the buffer has {} bytes and the host's array {}; slice() gives a part", call, buffer.bytes(),
           host_bytes);
  }
  for (int64_t done = 0; done < buffer.bytes(); done += staging_piece_bytes) {
    const VulkanBuffer piece = export_buffer(buffer.slice(done, std::min(staging_piece_bytes, buffer.bytes() - done)));
    buffer.memory()->device->with_staging(piece.bytes, [&](const vulkan::Memory& staging, vulkan::CommandList& list) {
      move(piece, done, staging, list);
    });
  }
}

}  // namespace

Gpu::Gpu(Context context, std::shared_ptr<vulkan::Device> device)
    : context_(std::move(context)), device_(std::move(device)) {
  vulkan::claim_driver();
}

const GpuInfo& Gpu::info() const { return device_->info(); }

GpuBuffer::GpuBuffer(const Gpu& gpu, int64_t bytes) : bytes_(bytes) {
  if (bytes < 0) reject("a buffer's size must be at least 0; got {}", bytes);
  if (bytes > 0) memory_ = gpu.device().allocate(bytes, vulkan::MemoryKind::device);
}

GpuBuffer::GpuBuffer(std::shared_ptr<const vulkan::Memory> memory)
    : memory_(std::move(memory)), bytes_(memory_->range.bytes) {}

GpuBuffer GpuBuffer::slice(int64_t offset, int64_t bytes) const {
  if (offset < 0 || bytes < 0 || bytes > bytes_ - offset) {
    reject("slice: {} bytes at offset {} do not lie within a buffer of {}", bytes, offset, bytes_);
  }
  GpuBuffer part = *this;
  part.offset_ += offset;
  part.bytes_ = bytes;
  return part;
}

void GpuBuffer::upload(HostInput from) const {
  in_staged_pieces(*this, "upload", from.bytes.size(), [&](const auto& piece, int64_t at, auto& staging, auto& list) {
    std::memcpy(staging.mapped, from.bytes.data() + at, piece.bytes);
    list.copy(staging.range, piece);
    list.submit();
    list.wait();
  });
}

void GpuBuffer::download(HostOutput to) const {
  in_staged_pieces(*this, "download", to.bytes.size(), [&](const auto& piece, int64_t at, auto& staging, auto& list) {
    list.copy(piece, staging.range);
    list.submit();
    list.wait();
    std::memcpy(to.bytes.data() + at, staging.mapped, piece.bytes);
  });
}

GpuCommands::GpuCommands(const Gpu& gpu)
    : GpuCommands(std::make_unique<vulkan::Recorder>(gpu.device().shared_from_this(), gpu.device().command_list())) {}

GpuCommands::GpuCommands(std::unique_ptr<vulkan::Recorder> recorder) : recorder_(std::move(recorder)) {}
GpuCommands::GpuCommands(GpuCommands&&) noexcept = default;
GpuCommands& GpuCommands::operator=(GpuCommands&&) noexcept = default;
GpuCommands::~GpuCommands() = default;

void GpuCommands::copy(const GpuBuffer& from, const GpuBuffer& to) {
  if (from.bytes() != to.bytes()) reject("copy: the sizes differ: {} and {} bytes", from.bytes(), to.bytes());
  const auto [low, high] = std::minmax({vulkan::address_of(from), vulkan::address_of(to)});
  if (high - low < static_cast<uint64_t>(from.bytes())) reject("copy: the buffers must not overlap");
  recorder_->declare(recorder_->device(), std::array{vulkan::Use{from}, vulkan::Use{to, true}});
  if (from.bytes() > 0) recorder_->list().copy(export_buffer(from), export_buffer(to));
}

void GpuCommands::fill(const GpuBuffer& buffer, uint32_t word) {
  const VulkanBuffer range = export_buffer(buffer);
  if (range.offset % 4 != 0 || range.bytes % 4 != 0) {
    reject("fill: size and offset must be multiples of 4; got {} bytes at {}", range.bytes, range.offset);
  }
  recorder_->declare(recorder_->device(), std::array{vulkan::Use{buffer, true}});
  if (range.bytes > 0) recorder_->list().fill(range, word);
}

void GpuCommands::submit() { recorder_->list().submit(); }
void GpuCommands::wait() { recorder_->list().wait(); }
void GpuCommands::reset() { recorder_->reset(); }
std::optional<double> GpuCommands::device_nanoseconds() { return recorder_->list().device_nanoseconds(); }

void GpuCommands::run() {
  submit();
  wait();
}

}  // namespace tftune
