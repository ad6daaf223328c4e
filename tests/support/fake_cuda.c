// Stands in for libcuda and NVML, with two GPUs and a clock of its own. Tests launch its made-up kernels through the
// functions named fake_*. A launch takes the host 20 us, and the stream runs nothing before it has been launched.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { invalid_value = 1, invalid_context = 201, not_ready = 600, illegal_address = 700 };
enum { launch_ns = 20000, l2_bytes = 50 << 20, queue_size = 1024 };

typedef struct {
  double ns;
  int reached;
} Event;

typedef struct {
  Event* event;  // Null for a kernel.
  double ns;
} Work;

static double host_ns, gpu_ns;
static Work queue[queue_size];
static int queued, flushed, fault, contexts, resources;
static const volatile uint32_t* hold_flag;
static double hold_end_ns;
static void* timed_stream;

/// With `waits`, the host waits for the stream, and a held stream runs on when its patience ends.
static void run_queue(int waits) {
  if (hold_flag != NULL && *hold_flag == 0) {
    if (!waits && host_ns < hold_end_ns) return;
    if (host_ns < hold_end_ns) host_ns = hold_end_ns;
  }
  hold_flag = NULL;
  if (queued > 0 && gpu_ns < host_ns) gpu_ns = host_ns;
  for (int index = 0; index < queued; ++index) {
    gpu_ns += queue[index].ns;
    if (queue[index].event != NULL) *queue[index].event = (Event){gpu_ns, 1};
  }
  queued = 0;
  if (waits && host_ns < gpu_ns) host_ns = gpu_ns;
}

static int status(void) { return contexts > 0 ? fault : invalid_context; }

static int enqueue(void* stream, Work work) {
  host_ns += launch_ns;
  if (queued == queue_size) run_queue(1);
  if (stream == timed_stream) queue[queued++] = work;
  run_queue(0);
  return status();
}

static int acquire(void** resource, size_t bytes) {
  *resource = calloc(1, bytes);
  ++resources;
  return status();
}

static int release(void* resource) {
  free(resource);
  --resources;
  return 0;
}

/// A kernel that takes `cold_ns` if L2 has been overwritten since the last one.
int fake_launch(void* stream, double ns, double cold_ns) {
  const Work work = {NULL, flushed ? cold_ns : ns};
  flushed = 0;
  return enqueue(stream, work);
}
void fake_fault(void) { fault = illegal_address; }
int fake_leaks(void) { return resources + contexts; }

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names
int cuInit(unsigned flags) { return flags == 0 ? 0 : invalid_value; }
int cuGetErrorString(int error, const char** text) {
  *text = error == illegal_address ? "an illegal memory access was encountered" : "another error";
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}
int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}
int cuDeviceGetName(char* name, int size, int device) {
  return snprintf(name, size, "%s", device == 0 ? "NVIDIA H100 80GB HBM3" : "NVIDIA L4") < 0;
}
int cuDeviceGetPCIBusId(char* address, int size, int device) {
  return snprintf(address, size, "FFFF:0%d:00.0", device) < 0;
}
int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = (size_t)(device == 0 ? 80 : 24) << 30;
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 38 ? l2_bytes : attribute == 16 ? 132 - device : 0;
  return 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = (char*)queue + device;
  return 0;
}
int cuCtxPushCurrent_v2(void* context) {
  ++contexts;
  return context == NULL ? invalid_context : 0;
}
int cuCtxPopCurrent_v2(void** context) {
  *context = NULL;
  --contexts;
  return 0;
}
int cuCtxSynchronize(void) {
  run_queue(1);
  return status();
}
int cuEventCreate(void** event, unsigned flags) { return flags == 0 ? acquire(event, sizeof(Event)) : invalid_value; }
int cuEventDestroy_v2(void* event) { return release(event); }
int cuEventRecord(Event* event, void* stream) {
  event->reached = 0;
  return enqueue(stream, (Work){event, 0});
}
int cuEventQuery(const Event* event) { return status() != 0 ? status() : event->reached ? 0 : not_ready; }
int cuEventSynchronize(const Event* event) { return event->reached ? status() : cuCtxSynchronize(); }
int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
  *milliseconds = (float)((end->ns - start->ns) / 1e6);
  return start->reached && end->reached ? status() : not_ready;
}
int cuModuleLoadData(void** module, const char* image) {
  return strstr(image, ".entry") != NULL ? acquire(module, 1) : invalid_value;
}
int cuModuleUnload(void* module) { return release(module); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  return strcmp(name, "tftune_hold") == 0 ? 0 : invalid_value;
}
int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return flags == 2 ? acquire(memory, bytes) : invalid_value;
}
int cuMemHostGetDevicePointer_v2(void** on_device, void* memory, unsigned flags) {
  *on_device = memory;
  return flags == 0 ? 0 : invalid_value;
}
int cuMemFreeHost(void* memory) { return release(memory); }
int cuMemAlloc_v2(void** memory, size_t bytes) { return bytes > 0 ? acquire(memory, 1) : invalid_value; }
int cuMemFree_v2(void* memory) { return release(memory); }
int cuMemsetD8Async(const void* memory, unsigned char value, size_t bytes, void* stream) {
  flushed = memory != NULL && value == 0 && bytes >= l2_bytes;
  timed_stream = stream;
  return enqueue(stream, (Work){NULL, 50000});
}
int cuLaunchKernel(const void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                   unsigned z, unsigned shared_bytes, void* stream, void** parameters, void** extra) {
  if (function == NULL || grid_x * grid_y * grid_z * x * y * z != 1 || shared_bytes != 0 || extra != NULL)
    return invalid_value;
  hold_flag = *(uint32_t**)parameters[0];
  hold_end_ns = host_ns + (double)*(uint64_t*)parameters[1];
  timed_stream = stream;
  return status();
}

static int nvml_status(void) { return getenv("FAKE_CUDA_WITHOUT_NVML") != NULL; }
int nvmlInit_v2(void) { return nvml_status(); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char* version, unsigned size) { return snprintf(version, size, "580.178.04") < 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* address, const void** card) {
  static const uint32_t ids[] = {0x233010DE, 0x27B810DE};
  *card = &ids[address[6] - '0'];
  return nvml_status();
}
int nvmlDeviceGetPciInfo_v3(const uint32_t* card, uint32_t* info) {
  memset(info, 0xFF, 68);
  info[7] = *card;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
