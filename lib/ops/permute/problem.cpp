#include "ops/permute/problem.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace tftune {
namespace {

std::vector<int> first_axes(size_t rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<int> parse_axes(const std::string& text, size_t rank) {
  const size_t colon = text.find(':');
  const std::string from = colon == std::string::npos ? "01234567" : lower_case(text.substr(0, colon));
  std::vector<int> axes;
  for (const char letter : lower_case(colon == std::string::npos ? text : text.substr(colon + 1))) {
    if (letter != ',') axes.push_back(static_cast<int>(from.find(letter)));
  }
  if (!std::ranges::is_permutation(axes, first_axes(rank)) || (colon != std::string::npos && from.size() != rank)) {
    reject("permute: perm must name each of the {} axes of dims once, as NCHW:NHWC and 0231 do for 4; got '{}'", rank,
           text);
  }
  return axes;
}

}  // namespace

PermuteShape::PermuteShape(const PermuteDescription& description) {
  const auto& [bytes, given, axes] = description;
  if (bytes < 1 || bytes > 8 || !std::has_single_bit<unsigned>(bytes)) {
    reject("permute: element_bytes must be 1, 2, 4 or 8; got {}", bytes);
  }
  const TensorLayout in = checked_layout(given, "permute: in");
  std::vector<int> stored = first_axes(in.shape.size());
  if (!std::ranges::is_permutation(axes, stored)) {
    reject("permute: axes must hold each number below the rank, {}, once; got [{}]", stored.size(),
           fmt::join(axes, ", "));
  }
  for (const int axis : axes) {
    source.shape.push_back(in.shape[axis]);
    source.strides.push_back(in.strides[axis]);
  }
  walk = make_walk(checked_layout({source.shape}, "permute: out"), {&source, 1});

  std::ranges::stable_sort(stored, std::greater(), [&](int axis) { return std::fabs(in.strides[axis]); });
  std::vector<int64_t> dims;
  std::string perm;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    dims.push_back(walk.elements() == 0 ? 1 : in.shape[stored[axis]]);
    perm += std::to_string(std::ranges::find(stored, axes[axis]) - stored.begin());
  }
  problem = {.dtype = std::array{"u8", "f16", "f32", "f64"}[std::countr_zero<unsigned>(bytes)],
             .shape = {{"dims", dims.empty() ? std::vector<int64_t>{1} : dims}},
             .attributes = {{"perm", perm.empty() ? "0" : perm}}};
}

PermuteDescription permute_description(const Problem& problem) {
  const std::vector<int64_t>& dims = problem.shape.at("dims");
  const int bits = std::stoi(problem.dtype.substr(problem.dtype.find_first_of("123456789")));
  PermuteDescription description{.element_bytes = bits / 8, .in = {dims}, .axes = first_axes(dims.size())};
  if (const auto perm = problem.attributes.find("perm"); perm != problem.attributes.end()) {
    description.axes = parse_axes(perm->second, dims.size());
  } else {
    const auto moved = description.axes.begin() + (dims.size() > 2 ? 1 : 0);
    std::rotate(moved, moved + 1, description.axes.end());
  }
  return description;
}

}  // namespace tftune
