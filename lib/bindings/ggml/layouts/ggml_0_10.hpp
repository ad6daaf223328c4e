// ggml from 2026-04-09, when buffers got copies of two dimensions under the same API version.
#pragma once

#include "bindings/ggml/layout.hpp"

namespace tftune::ggml {

inline const Layout ggml_0_10{
    2,
    {"get_name", "alloc_buffer", "get_alignment", "get_max_size", "get_alloc_size", "is_host"},
    {"free_buffer", "get_base", "init_tensor", "memset_tensor", "set_tensor", "get_tensor", "set_tensor_2d",
     "get_tensor_2d", "cpy_tensor", "clear", "reset"}};

}  // namespace tftune::ggml
