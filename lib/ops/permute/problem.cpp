#include "ops/permute/problem.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/fail.hpp"

namespace tftune {
namespace {

std::vector<int> first_axes(size_t rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// Where each letter of `to` stands in `from`; nothing unless both hold the same letters, once each.
std::optional<std::vector<int>> places_in(std::string_view from, std::string_view to) {
  if (from.size() != to.size() || from.size() > max_tensor_rank) return std::nullopt;
  std::vector<int> axes;
  for (const char letter : lower_case(to)) axes.push_back(static_cast<int>(lower_case(from).find(letter)));
  if (!std::ranges::is_permutation(axes, first_axes(from.size()))) return std::nullopt;
  return axes;
}

std::vector<int> parse_axes(const std::string& text, size_t rank) {
  std::string order = text;
  std::erase_if(order, [](char letter) { return letter == ',' || letter == ' '; });
  const size_t colon = order.find(':');
  const auto axes = colon == std::string::npos ? places_in(std::string("01234567", rank), order)
                                               : places_in(order.substr(0, colon), order.substr(colon + 1));
  if (!axes || axes->size() != rank) {
    reject("permute: perm must name each of the {} axes of dims once, as NCHW:NHWC and 0231 do for 4; got '{}'", rank,
           text);
  }
  return *axes;
}

}  // namespace

std::vector<int> permute_axes(std::string_view from, std::string_view to) {
  if (auto axes = places_in(from, to)) return *std::move(axes);
  reject("permute: cannot convert '{}' to '{}': both must name the same axes, at most {}, once each", from, to,
         max_tensor_rank);
}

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
