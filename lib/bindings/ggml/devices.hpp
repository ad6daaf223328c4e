// ggml's loaders and its scheduler ask each device whether it supports an op. The plug-in stands in front of those
// answers, so that it sees every weight before the first graph runs, and can keep one where it lies.
#pragma once

#include <functional>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

/// From now on the CPU refuses the ops for which `cpu_refuses` is true, and so does a BLAS back end for
/// `blas_refuses`. A process calls this once. Throws, changing nothing, if devices are not laid out as expected.
void filter_devices(const Host& host, std::function<bool(const Tensor& op)> cpu_refuses,
                    std::function<bool(const Tensor& op)> blas_refuses);

/// Whether ggml's own kernels could run the op with its first source in a buffer of this type.
bool ggml_supports(const Host& host, const Tensor& op, Words buffer_type);

}  // namespace tftune::ggml
