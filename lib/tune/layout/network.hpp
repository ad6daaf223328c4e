// A chain of layers, as a NETWORK.json file gives it.
#pragma once

#include "base/json.hpp"
#include "ops/layout/layer.hpp"

namespace tftune {

constexpr int64_t max_network_bytes = mebi;
constexpr size_t max_network_ops = 1000;

struct NetworkOp {
  std::string name;  ///< Empty unless the file gives one.
  Problem problem;   ///< Canonical, with the previous op's output extents as its input.
};

struct Network {
  std::string input_layout;
  std::string output_layout;   ///< Empty if any will do.
  std::vector<NetworkOp> ops;  ///< At least one.
};

Network parse_network(const Json& json);
Network read_network(const std::filesystem::path& file);

}  // namespace tftune
