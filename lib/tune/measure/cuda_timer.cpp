#include "tune/measure/cuda_timer.hpp"

#include <atomic>

#include "base/fail.hpp"
#include "machine/cuda.hpp"

namespace tftune {
namespace {

/// Spins until the host sets the flag, or `patience` nanoseconds have passed. The driver compiles it for any GPU.
constexpr const char* hold_kernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry tftune_hold(.param .u64 flag, .param .u64 patience) {
  .reg .pred %holding;
  .reg .u32 %released;
  .reg .u64 %flag, %now, %end;
  ld.param.u64 %flag, [flag];
  ld.param.u64 %end, [patience];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  ld.volatile.u32 %released, [%flag];
  mov.u64 %now, %globaltimer;
  setp.eq.u32 %holding, %released, 0;
  setp.lt.and.u64 %holding, %now, %end, %holding;
  @%holding bra again;
  ret;
})";

/// Far longer than any launch takes. It is what a callback costs that waits for the GPU, and so for the held stream.
constexpr uint64_t hold_patience_ns = 200'000'000;

/// The driver's queue holds about a thousand launches, and a call may make several.
constexpr int64_t most_queued_calls = 64;

/// An empty kernel occupies its stream for about a microsecond.
constexpr double shortest_kernel_ns = 200;

constexpr int not_ready_status = 600;
constexpr unsigned mapped_to_device = 2;

}  // namespace

/// The context is never released: if the user's library had not retained it yet, that would free what it has made
/// since.
CudaTimer::CurrentContext::CurrentContext(int device) {
  void* context = nullptr;
  cuda::call("cuDevicePrimaryCtxRetain", &context, device);
  cuda::call("cuCtxPushCurrent_v2", context);
}

CudaTimer::CurrentContext::~CurrentContext() {
  void* context = nullptr;
  cuda::status_of("cuCtxPopCurrent_v2", &context);
}

void CudaTimer::Release::operator()(void* resource) const { cuda::status_of(function, resource); }

template <class... Arguments>
CudaTimer::Resource CudaTimer::acquire(const char* function, const char* release, Arguments... arguments) {
  void* resource = nullptr;
  cuda::call(function, &resource, arguments...);
  return {resource, {release}};
}

CudaTimer::CudaTimer(int device_index, void* stream, bool cold)
    : device_(cuda::device_at(device_index)),
      stream_(stream),
      // L2 does not replace its lines strictly in order, so writing its size once would leave some of the data.
      flush_bytes_(cold ? size_t{4} * cuda::attribute(device_, cuda::Attribute::l2_bytes) : 0),
      start_(acquire("cuEventCreate", "cuEventDestroy_v2", 0U)),
      end_(acquire("cuEventCreate", "cuEventDestroy_v2", 0U)),
      module_(acquire("cuModuleLoadData", "cuModuleUnload", hold_kernel)),
      flag_(acquire("cuMemHostAlloc", "cuMemFreeHost", sizeof(uint32_t), mapped_to_device)),
      flush_(flush_bytes_ > 0 ? acquire("cuMemAlloc_v2", "cuMemFree_v2", flush_bytes_) : Resource(nullptr, {})) {
  cuda::call("cuModuleGetFunction", &hold_, module_.get(), "tftune_hold");
  cuda::call("cuMemHostGetDevicePointer_v2", &flag_on_device_, flag_.get(), 0U);
  synchronise();  // A fault of the user's earlier work must not be blamed on a config.
}

void CudaTimer::synchronise() {
  // An error that leaves the context usable is reported once.
  if (cuda::status_of("cuCtxSynchronize") == 0) return;
  try {
    cuda::call("cuCtxSynchronize");
  } catch (const Error& error) {
    fail(ErrorKind::device_lost, "{}", error.what());
  }
}

/// Nothing if the stream ran on before the last call had been queued.
std::optional<double> CudaTimer::time_once(int64_t calls, const std::function<void()>& launch) {
  if (flush_) cuda::call("cuMemsetD8Async", flush_.get(), uint8_t{0}, flush_bytes_, stream_);
  bool held = false;
  {
    const auto release = [](uint32_t* flag) { std::atomic_ref(*flag).store(1); };
    const std::unique_ptr<uint32_t, decltype(release)> flag(static_cast<uint32_t*>(flag_.get()));
    std::atomic_ref(*flag).store(0);
    uint64_t patience = hold_patience_ns;
    void* parameters[] = {static_cast<void*>(&flag_on_device_), &patience};
    if (!launch_waits_)
      cuda::call("cuLaunchKernel", hold_, 1U, 1U, 1U, 1U, 1U, 1U, 0U, stream_, parameters,
                 static_cast<void**>(nullptr));
    cuda::call("cuEventRecord", start_.get(), stream_);
    for (int64_t call = 0; call < calls; ++call) launch();
    cuda::call("cuEventRecord", end_.get(), stream_);
    held = cuda::status_of("cuEventQuery", start_.get()) == not_ready_status;
  }
  float milliseconds = 0;
  cuda::call("cuEventSynchronize", end_.get());
  cuda::call("cuEventElapsedTime", &milliseconds, start_.get(), end_.get());
  return held || launch_waits_ ? std::optional(1e6 * milliseconds) : std::nullopt;
}

double CudaTimer::time(int64_t calls, const std::function<void()>& launch, const std::function<void()>& prepare) {
  int64_t queued = std::min(calls, most_queued_calls);
  // A stall of the host or a full queue lets the stream go too, but not three times, of which two with a single call.
  for (int misses = 0;; queued = 1, launch_waits_ = ++misses >= 3) {
    if (prepare) prepare();
    const std::optional<double> ns = time_once(queued, launch);
    if (!ns) continue;
    if (queued == most_queued_calls && *ns < shortest_kernel_ns * queued)
      reject("it launches nothing on the stream that is timed; name its stream with `stream`");
    return *ns / queued * calls;
  }
}

}  // namespace tftune
