// A GPU, memory that stays on it, and lists of work for it. Plans record into a GpuCommands, and nothing runs until
// that is submitted. Any call here may throw ErrorKind::out_of_memory or ErrorKind::device_lost.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tftune/context.hpp"
#include "tftune/tensor.hpp"

namespace tftune::vulkan {
class Device;
struct Memory;
class Recorder;
}  // namespace tftune::vulkan

#pragma GCC visibility push(default)
namespace tftune {

/// A handle: all Gpus for one device of one context share a queue and pipelines. Safe to share between threads.
class Gpu {
 public:
  /// "gpu" is the best hardware GPU and "gpu:N" any device. Throws ErrorKind::unavailable, with the cause.
  explicit Gpu(const Context& context, const std::string& device = "gpu");

  const GpuInfo& info() const;
  const Context& context() const { return context_; }

  /// For the library's own use.
  Gpu(Context context, std::shared_ptr<vulkan::Device> device);
  vulkan::Device& device() const { return *device_; }

 private:
  Context context_;
  std::shared_ptr<vulkan::Device> device_;
};

/// A handle to a range of device memory, which lives as long as a handle or a GpuCommands refers to it.
class GpuBuffer {
 public:
  GpuBuffer() = default;

  /// One allocation, uninitialised, of up to GpuInfo::max_allocation_bytes. Drivers may allow as few as 4096
  /// allocations, so cut many small tensors from one buffer with slice().
  GpuBuffer(const Gpu& gpu, int64_t bytes);

  int64_t bytes() const { return bytes_; }

  /// Shares this buffer's memory. Kernels are fastest where `offset` is a multiple of 16.
  GpuBuffer slice(int64_t offset, int64_t bytes) const;

  /// Both move exactly bytes(), after all work submitted so far, and return when that is done.
  void upload(HostInput from) const;
  void download(HostOutput to) const;

  /// For the library's own use.
  explicit GpuBuffer(std::shared_ptr<const vulkan::Memory> memory);
  const std::shared_ptr<const vulkan::Memory>& memory() const { return memory_; }
  int64_t offset() const { return offset_; }

 private:
  std::shared_ptr<const vulkan::Memory> memory_;
  int64_t offset_ = 0;
  int64_t bytes_ = 0;
};

/// Commands for one submission, with the same results as if run in order. A barrier goes only between commands that
/// touch the same memory, one of them writing, so independent ones may overlap. One thread at a time may use a list.
class GpuCommands {
 public:
  explicit GpuCommands(const Gpu& gpu);
  GpuCommands(GpuCommands&&) noexcept;
  GpuCommands& operator=(GpuCommands&&) noexcept;
  /// Waits for a submission that is still running.
  ~GpuCommands();

  /// The buffers must have the same size and must not overlap.
  void copy(const GpuBuffer& from, const GpuBuffer& to);

  /// Repeats a 32-bit word. The buffer's size and its offset in its allocation are multiples of 4.
  void fill(const GpuBuffer& buffer, uint32_t word);

  /// Starts the work, after all that was submitted before, and returns. A list may be submitted again and again, but
  /// takes no more commands until reset().
  void submit();

  /// Returns when the last submission is done.
  void wait();

  /// submit(), then wait().
  void run();

  /// Waits, then empties the list and lets go of its buffers.
  void reset();

  /// Waits, then tells how long the last submission took on the device. Nothing if the device has no clock.
  std::optional<double> device_nanoseconds();

  /// For the library's own use.
  explicit GpuCommands(std::unique_ptr<vulkan::Recorder> recorder);
  vulkan::Recorder& recorder() const { return *recorder_; }

 private:
  std::unique_ptr<vulkan::Recorder> recorder_;
};

}  // namespace tftune
#pragma GCC visibility pop
