#include "tune/layout/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "tune/layout/parameters.hpp"

namespace tftune {
namespace {

/// N, C, H, W, or B, S, F and 0.
using Coordinates = std::array<int64_t, 4>;

Coordinates coordinates_of(const std::vector<int64_t>& dims, int64_t index) {
  Coordinates at{};
  for (size_t axis = dims.size(); axis > 0; --axis) {
    at[axis - 1] = index % dims[axis - 1];
    index /= dims[axis - 1];
  }
  return at;
}

int64_t place_of_coordinates(std::string_view layout, const std::vector<int64_t>& dims, const Coordinates& at) {
  if (layout == "BSF") return (at[0] * dims[1] + at[1]) * dims[2] + at[2];
  if (layout == "SBF") return (at[1] * dims[0] + at[0]) * dims[2] + at[2];
  const int64_t pixels = dims[2] * dims[3];
  const int64_t pixel = at[2] * dims[3] + at[3];
  if (layout == "CHWN") return (at[1] * pixels + pixel) * dims[0] + at[0];
  const int64_t group = layout == "NCHW" ? 1 : layout == "NHWC" ? dims[1] : channel_block(layout);
  return ((at[0] * dims[1] + at[1]) / group * pixels + pixel) * group + at[1] % group;
}

class LayerReference {
 public:
  LayerReference(const LayerDescription& layer, const std::string& layout, const float* in)
      : layer_(layer), layout_(input_layout(layer, layout)), dims_(input_dims(layer)), in_(in) {}

  /// `index` is that of `at` in the output.
  double value(const Coordinates& at, int64_t index) const {
    switch (layer_.op) {
      case LayerKind::conv2d: return convolved(at);
      case LayerKind::matmul: return multiplied(at);
      case LayerKind::batch_norm:
        return normalized(at, at[1], given(LayerParameter::mean, at[1]), given(LayerParameter::variance, at[1]));
      case LayerKind::layer_norm: return normalized_in_row(at);
      case LayerKind::attention: return attended(at);
      case LayerKind::pooling: return pooled(at);
      case LayerKind::elementwise: break;
    }
    const double x = input(at);
    if (layer_.function == "relu") return std::max(x, 0.0);
    if (layer_.function == "gelu") return x * (1 + std::erf(x / std::sqrt(2.0))) / 2;
    if (layer_.function == "add") return x + given(LayerParameter::addend, index);
    return x + given(LayerParameter::bias, at[dims_.size() == 4 ? 1 : 2]);
  }

 private:
  double input(const Coordinates& at) const { return in_[place_of_coordinates(layout_, dims_, at)]; }
  double given(LayerParameter parameter, int64_t index) const { return parameter_value(layer_, parameter, index); }

  /// The input under one tap of an output's window, or `outside` in the padding.
  double under(const Coordinates& at, int64_t channel, int64_t tap, double outside) const {
    const int64_t y = at[2] * layer_.stride - padding_of(layer_) + tap / layer_.kernel;
    const int64_t x = at[3] * layer_.stride - padding_of(layer_) + tap % layer_.kernel;
    return y < 0 || x < 0 || y >= dims_[2] || x >= dims_[3] ? outside : input({at[0], channel, y, x});
  }

  double convolved(const Coordinates& at) const {
    const int64_t taps = layer_.kernel * layer_.kernel;
    const int64_t channels = dims_[1] / layer_.groups;
    const int64_t first_channel = at[1] / (layer_.outputs / layer_.groups) * channels;
    double sum = given(LayerParameter::bias, at[1]);
    for (int64_t term = 0; term < channels * taps; ++term) {
      sum += under(at, first_channel + term / taps, term % taps, 0) *
             given(LayerParameter::weights, at[1] * channels * taps + term);
    }
    return sum;
  }

  double pooled(const Coordinates& at) const {
    const int64_t taps = layer_.kernel * layer_.kernel;
    double largest = -INFINITY;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      largest = std::max(largest, under(at, at[1], tap, -INFINITY));
      sum += under(at, at[1], tap, 0);
    }
    return layer_.function == "max" ? largest : sum / taps;
  }

  double multiplied(const Coordinates& at) const {
    const int64_t terms = dims_[layer_.transpose_a ? 1 : 2];
    double sum = given(LayerParameter::bias, at[2]);
    for (int64_t term = 0; term < terms; ++term) {
      sum += input(layer_.transpose_a ? Coordinates{at[0], term, at[1]} : Coordinates{at[0], at[1], term}) *
             given(LayerParameter::weights, layer_.transpose_b ? at[2] * terms + term : term * layer_.outputs + at[2]);
    }
    return sum;
  }

  double normalized(const Coordinates& at, int64_t channel, double mean, double variance) const {
    return (input(at) - mean) / std::sqrt(variance + norm_epsilon) * given(LayerParameter::scale, channel) +
           given(LayerParameter::bias, channel);
  }

  double normalized_in_row(const Coordinates& at) const {
    double sum = 0;
    double squares = 0;
    for (int64_t feature = 0; feature < dims_[2]; ++feature) {
      const double x = input({at[0], at[1], feature});
      sum += x;
      squares += x * x;
    }
    const double mean = sum / dims_[2];
    return normalized(at, at[2], mean, squares / dims_[2] - mean * mean);
  }

  /// Inputs lie within [-1, 1], so no exponential overflows.
  double attended(const Coordinates& at) const {
    const int64_t features = layer_.dims[2];
    const int64_t width = features / layer_.heads;
    const int64_t first = at[2] / width * width;
    double weighted = 0;
    double total = 0;
    for (int64_t key = 0; key < dims_[1]; ++key) {
      double score = 0;
      for (int64_t feature = first; feature < first + width; ++feature) {
        score += input({at[0], at[1], feature}) * input({at[0], key, features + feature});
      }
      const double weight = std::exp(score / std::sqrt(width));
      weighted += weight * input({at[0], key, 2 * features + at[2]});
      total += weight;
    }
    return weighted / total;
  }

  const LayerDescription& layer_;
  std::string layout_;
  std::vector<int64_t> dims_;
  const float* in_;
};

}  // namespace

int64_t place_in_layout(const std::string& layout, const std::vector<int64_t>& dims, int64_t index) {
  return place_of_coordinates(layout, dims, coordinates_of(dims, index));
}

std::optional<std::string> check_layer(const LayerDescription& layer, const std::string& layout, const LayerCall& call,
                                       const float* in, float* out) {
  const std::vector<int64_t> dims = output_dims(layer);
  const std::span<float> output(out, checked_elements(dims, "the output"));
  std::ranges::fill(output, NAN);
  call(in, out);
  const auto poisoned = std::ranges::find_if(output, [](float value) { return std::isnan(value); });
  if (poisoned != output.end()) return fmt::format("element {} was not written", poisoned - output.begin());

  // Terms are scaled so that their sums are near 1, and rounding errors grow as the root of their number.
  const double terms = layer.outputs > 0 ? fan_in(layer) : 0;
  const double tolerance = 2e-5 + 1e-6 * std::sqrt(terms);
  const LayerReference reference(layer, layout, in);
  for (const int64_t index : sample_indices(std::ssize(output), 96)) {
    const double expected = reference.value(coordinates_of(dims, index), index);
    const float got = output[place_in_layout(layout, dims, index)];
    if (!(std::abs(got - expected) <= tolerance * std::max(1.0, std::abs(expected)))) {
      return fmt::format("element {} is {}, not {}", index, got, expected);
    }
  }
  return std::nullopt;
}

}  // namespace tftune
