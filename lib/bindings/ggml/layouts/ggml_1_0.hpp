// ggml 1.0, in which both tables have functions for lists of tensors.
#pragma once

#include "bindings/ggml/layout.hpp"

namespace tftune::ggml {

inline const Layout ggml_1_0{
    3,
    {"get_name", "alloc_buffer", "alloc_buffer_n", "get_alignment", "get_max_size", "get_alloc_size",
     "get_alloc_size_n", "is_host"},
    {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "set_tensor_2d",
     "get_tensor_2d", "cpy_tensor", "clear", "reset", "set_tensor_n", "get_tensor_n", "cpy_tensor_n"}};

}  // namespace tftune::ggml
