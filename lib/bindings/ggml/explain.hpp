// `tftune run --explain`: times the nodes of ggml's graphs, for the tables that shares.hpp prints.
#pragma once

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

/// Each of ggml's threads calls this as it is offered a node. The node's time runs until the threads are past it.
void start_timing(const Host& host, const ComputeThread& thread, const Tensor& node, bool served);

}  // namespace tftune::ggml
