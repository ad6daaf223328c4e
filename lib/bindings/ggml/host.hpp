// The ggml that the host program has loaded: its functions, and the ABI of its tables.
#pragma once

#include <cstring>
#include <string>

#include "bindings/ggml/abi.hpp"
#include "bindings/ggml/versions.hpp"
#include "tftune/matmul.hpp"

namespace tftune::ggml {

/// Finds a function in any library of the process; null if there is none.
using FindAnywhere = void* (*)(const char* name);

/// The hook's. Under TFTUNE_STRICT it gives the reason and ends the process; otherwise it does nothing.
using Refuse = void (*)(const char* reason);

/// One line on standard error. ggml's own log would not do, since llama.cpp's tools hide most of it.
void say(const std::string& message);

class Host {
  /// Converts to any pointer to a function.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  void* address_of(const char* name) const;  ///< Null if there is none.
  Symbol find(const char* name) const;

  void* cpu_library_;
  FindAnywhere find_anywhere_;

 public:
  /// Takes the registration of the CPU back end. Throws, with the reason, unless this is a ggml that the plug-in knows.
  Host(Words cpu_backend, FindAnywhere find_anywhere);

  /// The format of a tensor's type; null if matmul does not have it.
  const WeightFormat* format_of(int type) const;
  static constexpr int most_types = 64;

  std::string version() const;      ///< Ollama's ggml has no number, and goes by the program's name.
  std::string unknown_abi() const;  ///< The reason to step aside.

  bool is_op(const Tensor& node, const char* name) const { return std::strcmp(op_name(node.op), name) == 0; }

  /// Whether the node computes nothing.
  bool is_view(const Tensor& node) const;

  /// Whether the buffer is neither in host memory nor of one of the CPU's extra types.
  bool is_on_gpu(Words buffer) const;

  /// In a buffer, these follow the table.
  void*& type_of(Words buffer) const { return buffer[abi->buffer.size()]; }
  void*& context_of(Words buffer) const { return buffer[abi->buffer.size() + 1]; }

  const char* (*op_name)(int op) = find("ggml_op_name");
  const char* (*op_kind)(const Tensor*) = find("ggml_op_desc");
  const char* (*type_name)(int type) = find("ggml_type_name");
  int64_t (*block_weights)(int type) = find("ggml_blck_size");
  size_t (*block_bytes)(int type) = find("ggml_type_size");
  size_t (*bytes)(const Tensor*) = find("ggml_nbytes");
  bool (*is_contiguous)(const Tensor*) = find("ggml_is_contiguous");
  Tensor** (*graph_nodes)(void* graph) = find("ggml_graph_nodes");
  int (*graph_node_count)(void* graph) = find("ggml_graph_n_nodes");
  void (*barrier)(void* pool) = find("ggml_barrier");
  std::vector<Words>& (*extra_buffer_types)() = find("_Z39ggml_backend_cpu_get_extra_buffer_typesv");
  Words (*plain_buffer_type)() = find("ggml_backend_cpu_buffer_type");
  Words (*buffer_over)(void* memory, size_t bytes) = find("ggml_backend_cpu_buffer_from_ptr");
  Words (*new_buffer)(Words type, size_t bytes) = find("ggml_backend_buft_alloc_buffer");
  void (*free_buffer)(Words buffer) = find("ggml_backend_buffer_free");
  int (*buffer_usage)(Words buffer) = find("ggml_backend_buffer_get_usage");
  void (*set_buffer_usage)(Words buffer, int usage) = find("ggml_backend_buffer_set_usage");
  bool (*is_in_host_memory)(Words buffer) = find("ggml_backend_buffer_is_host");
  void* (*base_of)(Words buffer) = find("ggml_backend_buffer_get_base");
  void* (*device_of)(Words backend, size_t index) = find("ggml_backend_reg_dev_get");

  // For graphs of the plug-in's own.
  void* (*new_arena)(ArenaOptions) = find("ggml_init");
  void (*free_arena)(void* arena) = find("ggml_free");
  Tensor* (*new_matrix)(void* arena, int type, int64_t columns, int64_t rows) = find("ggml_new_tensor_2d");
  Tensor* (*new_product)(void* arena, Tensor* w, Tensor* x) = find("ggml_mul_mat");
  Words (*allocate_tensors)(void* arena, Words type) = find("ggml_backend_alloc_ctx_tensors_from_buft");
  void (*set_tensor)(Tensor*, const void* data, size_t offset, size_t bytes) = find("ggml_backend_tensor_set");
  bool (*device_supports)(void* device, const Tensor* op) = find("ggml_backend_dev_supports_op");
  void* (*new_graph)(void* arena) = find("ggml_new_graph");
  void (*add_to_graph)(void* graph, Tensor* op) = find("ggml_build_forward_expand");
  void* (*new_stream)() = find("ggml_backend_cpu_init");
  void (*free_stream)(void* stream) = find("ggml_backend_free");
  void (*set_threads)(void* stream, int threads) = find("ggml_backend_cpu_set_n_threads");
  int (*run_graph)(void* stream, void* graph) = find("ggml_backend_graph_compute");

  // What a node of attention may hold depends on the functions that this ggml has to make one.
  bool lists_cache_rows = address_of("ggml_flash_attn_ext_rows") != nullptr;
  bool bounds_seen_keys = address_of("ggml_flash_attn_ext_set_n_kv_max") != nullptr;

  const Abi* abi = nullptr;
  void* cpu_device = nullptr;

  // Ollama keeps its list of devices to itself, so it seems to have neither.
  void* blas_device = nullptr;
  bool has_gpu = false;

 private:
  void find_other_devices();
  const Abi* matching_abi(Words cpu_backend) const;
  bool has_known_classes() const;
  bool has_known_tensors() const;
};

}  // namespace tftune::ggml
