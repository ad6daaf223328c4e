#include "tune/measure/trial_device.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>

#include "ops/elementwise/strategy.hpp"
#include "vulkan/recorder.hpp"

namespace tftune::vulkan {
namespace {

/// Vulkan does not tell a cache's size. The largest, AMD's, has 256 MiB; an H100's has 50 MB.
constexpr double past_any_cache_bytes = 512 * mebi;

/// Keeps the shaders' 32-bit indices in range.
constexpr int64_t trial_piece_bytes = gibi;

/// Bandwidth is constant past this size, so a larger copy's time is extrapolated from a copy of this size.
constexpr int64_t max_probe_bytes = gibi;

constexpr uint32_t helper_workgroup = 128;

}  // namespace

int64_t gpu_rotation_copies(const Problem& problem, double bytes) {
  if (problem.cache == CacheState::hot) return 1;
  return static_cast<int64_t>(std::ceil(past_any_cache_bytes / std::max<double>(bytes, 64 * kibi)));
}

double gpu_footprint_bytes(const Problem& problem, double bytes) {
  const double all = bytes * gpu_rotation_copies(problem, bytes);
  return all + std::min<double>(all, 2 * max_probe_bytes);
}

void TrialDevice::run(const std::function<void(GpuCommands&)>& record) {
  commands_.reset();
  record(commands_);
  commands_.run();
}

void TrialDevice::keep_busy_during(const std::function<void()>& task) {
  if (gpu_.info().software) return task();
  if (!filler_) {
    // About a millisecond of commands that wait for each other, and leave the cache as it is.
    const GpuBuffer scrap(gpu_, 64 * kibi);
    filler_.emplace(gpu_);
    for (uint32_t command = 0; command < 256; ++command) filler_->fill(scrap, command);
  }
  std::future<void> done = std::async(std::launch::async, task);
  // Wait briefly first: a plan whose pipeline is cached is ready at once, and needs no filler work.
  for (auto patience = std::chrono::microseconds(500); done.wait_for(patience) != std::future_status::ready;
       patience = {}) {
    filler_->run();
  }
  done.get();
}

Timer TrialDevice::timer(double bytes, std::function<void(GpuCommands&)> record) {
  // Drivers reset a device after about two seconds in one submission; a slow device moves 4 GiB in a tenth of that.
  const int64_t most = std::clamp<double>(4 * gibi / bytes, 1, 1024);
  return [this, most, record = std::move(record)](int64_t calls) {
    double nanoseconds = 0;
    for (; calls > 0; calls -= most) {
      commands_.reset();
      for (int64_t call = 0; call < std::min(calls, most); ++call) {
        if (call > 0) commands_.recorder().barrier();
        record(commands_);
      }
      const double wall = wall_timer([&] { commands_.run(); })(1);
      nanoseconds += commands_.device_nanoseconds().value_or(wall);
    }
    return nanoseconds;
  };
}

void TrialDevice::fill_random(const GpuBuffer& buffer, uint32_t seed, RandomBits bits) {
  struct Arguments {
    uint64_t to;
    RandomBits bits;
    uint32_t pairs;
    uint32_t seed;
  };
  const VkPipeline pipeline = gpu_.device().pipeline("trial_fill", {helper_workgroup});
  run([&](GpuCommands& commands) {
    commands.recorder().declare(gpu_.device(), std::array{Use{buffer, true}});
    for (int64_t done = 0; done < buffer.bytes(); done += trial_piece_bytes, seed += 1000) {
      const auto pairs = static_cast<uint32_t>(std::min(trial_piece_bytes, buffer.bytes() - done) / 8);
      commands.recorder().dispatch(pipeline, Arguments{address_of(buffer) + done, bits, pairs, seed},
                                   divide_up(pairs, helper_workgroup));
    }
  });
}

std::vector<int64_t> TrialDevice::find_poison(const GpuBuffer& buffer, int element_bytes, int64_t elements) {
  struct Arguments {
    uint64_t from;
    uint64_t found;
    uint32_t elements;
    uint32_t poison;
  };
  const VkPipeline pipeline =
      gpu_.device().pipeline("trial_find", {helper_workgroup, 1, static_cast<uint32_t>(element_bytes)});
  if (found_.bytes() == 0) found_ = GpuBuffer(gpu_, 8);
  const int64_t piece = trial_piece_bytes / element_bytes;
  for (int64_t done = 0; done < elements; done += piece) {
    const auto count = static_cast<uint32_t>(std::min(piece, elements - done));
    run([&](GpuCommands& commands) {
      commands.fill(found_, UINT32_MAX);
      commands.recorder().declare(gpu_.device(), std::array{Use{buffer}, Use{found_, true}});
      const Arguments arguments{address_of(buffer) + done * element_bytes, address_of(found_), count, poison_word};
      commands.recorder().dispatch(pipeline, arguments,
                                   divide_up(int64_t{count} * element_bytes, 8 * helper_workgroup));
    });
    std::array<uint32_t, 2> ends{};
    found_.download(ends);
    if (ends[0] != UINT32_MAX) return {done + ends[0], done + ~ends[1]};
  }
  return {};
}

std::vector<uint64_t> TrialDevice::sample(const GpuBuffer& buffer, int element_bytes,
                                          std::span<const int64_t> indices) {
  struct Arguments {
    uint64_t list;
    uint32_t count;
    uint32_t unused = 0;
  };
  const auto count = static_cast<uint32_t>(indices.size());
  const uint64_t first = address_of(buffer);
  std::vector<uint64_t> values(count);
  for (size_t at = 0; at < count; ++at) values[at] = first + round_down(indices[at] * element_bytes, 8);
  const VkPipeline pipeline = gpu_.device().pipeline("trial_sample", {helper_workgroup});
  gpu_.device().with_staging(8 * count, [&](const Memory& staging, CommandList& list) {
    std::memcpy(staging.mapped, values.data(), 8 * count);
    const Arguments arguments{staging.address, count};
    list.dispatch(pipeline, std::as_bytes(std::span(&arguments, 1)), divide_up(count, helper_workgroup), 1);
    list.submit();
    list.wait();
    for (size_t at = 0; at < count; ++at) {
      values[at] = 0;
      std::memcpy(&values[at], staging.mapped + 8 * at + indices[at] * element_bytes % 8, element_bytes);
    }
  });
  return values;
}

std::vector<Timer> TrialDevice::copy_probes(double bytes, double working_set) {
  const int64_t largest = std::min(max_probe_bytes, round_down(gpu_.info().max_allocation_bytes, 256));
  const int64_t size = std::min<double>(padded_bytes(std::ceil(working_set / 2)), largest);
  const int64_t copies = std::min(gpu_rotation_copies(problem_, working_set), largest / size);
  const GpuBuffer sources(gpu_, size * copies);
  const GpuBuffer targets(gpu_, size * copies);
  fill_random(sources, 0, {});
  // An op that reads and writes one array moves more than its working set, so the copy wraps around to move as much.
  const int64_t moved = size < largest ? round_up(std::ceil(bytes / 2), 16) : size;
  const double scale = size < largest ? 1 : bytes / 2 / size;

  using Copy = std::function<void(Recorder&, const GpuBuffer& from, const GpuBuffer& to, int64_t length)>;
  const auto probe = [&](const Copy& copy) {
    const Timer unscaled = timer(bytes, [=, this, turn = int64_t{0}](GpuCommands& commands) mutable {
      const int64_t offset = turn++ % copies * size;
      const std::array uses{Use{sources.slice(offset, size)}, Use{targets.slice(offset, size), true}};
      commands.recorder().declare(gpu_.device(), uses);
      copy(commands.recorder(), uses[0].buffer, uses[1].buffer, moved);
    });
    return scaled_timer(scale, unscaled);
  };

  std::vector<Timer> probes;
  for (const auto& [wanted, items] : {std::pair(256U, 1U), std::pair(128U, 4U)}) {
    struct Arguments {
      uint64_t from;
      uint64_t to;
      uint32_t packs;
      uint32_t unused = 0;
    };
    const auto workgroup = static_cast<uint32_t>(workgroup_up_to(gpu_.info(), wanted));
    const VkPipeline pipeline = gpu_.device().pipeline("trial_copy", {workgroup, items});
    probes.push_back(probe([=, chunk = workgroup * items](auto& recorder, auto& from, auto& to, int64_t length) {
      for (; length > 0; length -= size) {
        const auto packs = static_cast<uint32_t>(std::min(length, size) / 16);
        recorder.dispatch(pipeline, Arguments{address_of(from), address_of(to), packs}, divide_up(packs, chunk));
      }
    }));
  }
  probes.push_back(probe([=](Recorder& recorder, const GpuBuffer& from, const GpuBuffer& to, int64_t length) {
    for (; length > 0; length -= size) {
      recorder.list().copy(export_buffer(from.slice(0, std::min(length, size))), export_buffer(to));
      if (length > size) recorder.barrier();
    }
  }));
  return probes;
}

}  // namespace tftune::vulkan
