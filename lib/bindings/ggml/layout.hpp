// What a file in layouts/ supplies: the tables of ggml-backend-impl.h in some versions of ggml.
#pragma once

#include <string_view>
#include <vector>

namespace tftune::ggml {

/// The names of a table's functions, in order.
using Table = std::vector<std::string_view>;

struct Layout {
  int api_version;    ///< GGML_BACKEND_API_VERSION.
  Table buffer_type;  ///< ggml_backend_buffer_type_i.
  Table buffer;       ///< ggml_backend_buffer_i.
};

}  // namespace tftune::ggml
