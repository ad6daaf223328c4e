// The parts of ggml's binary interface that differ between versions: the tables of ggml-backend-impl.h.
#pragma once

#include <string_view>
#include <vector>

namespace tftune::ggml {

/// The names of a table's functions, in order.
using Slots = std::vector<std::string_view>;

struct Abi {
  int api_version;    ///< GGML_BACKEND_API_VERSION.
  Slots buffer_type;  ///< ggml_backend_buffer_type_i.
  Slots buffer;       ///< ggml_backend_buffer_i.
};

inline const std::vector<Abi> known_abis{
    // ggml 0.9.
    {2,
     {"get_name", "alloc_buffer", "get_alignment", "get_max_size", "get_alloc_size", "is_host"},
     {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "cpy_tensor", "clear",
      "reset"}},
    // Ollama's, from before it ran llama-server. Its buffer types can pretend to allocate.
    {2,
     {"get_name", "alloc_buffer", "get_alignment", "get_max_size", "get_alloc_size", "is_host", "noalloc_buffer"},
     {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "cpy_tensor", "clear",
      "reset"}},
    // From 2026-04-09, when buffers got copies of two dimensions under the same API version.
    {2,
     {"get_name", "alloc_buffer", "get_alignment", "get_max_size", "get_alloc_size", "is_host"},
     {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "set_tensor_2d",
      "get_tensor_2d", "cpy_tensor", "clear", "reset"}},
    // ggml 1.0, in which both tables have functions for lists of tensors.
    {3,
     {"get_name", "alloc_buffer", "alloc_buffer_n", "get_alignment", "get_max_size", "get_alloc_size",
      "get_alloc_size_n", "is_host"},
     {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "set_tensor_2d",
      "get_tensor_2d", "cpy_tensor", "clear", "reset", "set_tensor_n", "get_tensor_n", "cpy_tensor_n"}}};

}  // namespace tftune::ggml
