// The parts of ggml's binary interface that are the same in every supported version. The plug-in is built without
// ggml's headers, since the ones that it would need are not installed, and differ between versions.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>

namespace tftune::ggml {

/// A buffer, a buffer type and a back end's registration each start with a table of functions, whose slots move between
/// versions. They are therefore arrays of words here, and an Abi says what is where.
using Words = void**;

/// ggml_tensor. Axis 0 is the innermost.
struct Tensor {
  int type;
  Words buffer;
  int64_t extents[4];
  int64_t strides[4];  ///< In bytes.
  int op;
  int32_t parameters[16];
  int32_t flags;
  Tensor* sources[10];
  Tensor* viewed;  ///< The tensor that owns the memory, if this is a view.
  size_t view_offset;
  std::byte* data;
  char name[64];
  void* extra;  ///< For the buffer's own use.
  char padding[8];
};

constexpr int most_threads = 512;  ///< GGML_MAX_N_THREADS
constexpr int f32_type = 0, f16_type = 1, i32_type = 26;
constexpr int unset_usage = 0, weights_usage = 1;  ///< Of a buffer.
constexpr int32_t compute_flag = 16;               ///< After ggml 0.9, a graph runs only the nodes that have it.

/// The start of ggml_compute_params: one thread of the team that computes a graph.
struct ComputeThread {
  int index;
  int count;
  size_t scratch_bytes;
  std::byte* scratch;
  void* pool;
};

/// The start of ggml_cplan.
struct GraphPlan {
  size_t scratch_bytes;
  std::byte* scratch;
  int threads;
  void* pool;
  bool (*abort_callback)(void* data);
};

/// The start of ggml_threadpool.
struct ThreadPool {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  void* graph;
  GraphPlan* plan;
};

/// ggml_init_params.
struct ArenaOptions {
  size_t bytes;
  void* memory;
  bool without_data;
};

/// ggml::cpu::tensor_traits. Each method returns false to leave the op to ggml.
class OpHandler {
 public:
  virtual ~OpHandler() = default;
  /// Called on one thread for every op of a graph, before the graph runs.
  virtual bool prepare(int threads, const Tensor& op, size_t& scratch_bytes) = 0;
  virtual bool compute(const ComputeThread& thread, Tensor& op) = 0;
};

/// ggml::cpu::extra_buffer_type.
class ExtraBufferType {
 public:
  virtual ~ExtraBufferType() = default;
  /// Asked about ops of which a source lies in a buffer of this type.
  virtual bool supports(void* device, const Tensor& op) = 0;
  /// Asked about every op.
  virtual OpHandler* handler(const Tensor& op) = 0;
};

}  // namespace tftune::ggml
