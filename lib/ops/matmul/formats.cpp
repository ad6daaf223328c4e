// Finds formats by name, and converts between them and floats.
#include "ops/matmul/formats.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace tftune {
namespace {

const Format& format_of_sizes(std::string_view name, size_t weights, size_t bytes) {
  const int64_t expected = weights_bytes(name, static_cast<int64_t>(weights));
  if (static_cast<int64_t>(bytes) != expected)
    reject("{}: {} weights take {} bytes; got {}", name, weights, expected, bytes);
  return require_format(name);
}

}  // namespace

void refuse_format(const char* why) { reject("matmul's kernels cannot serve this format: {}", why); }

const Format* find_format(std::string_view name) {
  const auto* found = std::ranges::find(all_formats, lower_case(trim(name)), &Format::name);
  return found == all_formats.end() ? nullptr : found;
}

const Format& require_format(std::string_view name) {
  const Format* format = find_format(name);
  if (format == nullptr) reject("no weight format '{}'; they are {}", name, fmt::join(format_names(), ", "));
  return *format;
}

std::vector<std::string> format_names() {
  std::vector<std::string> names(all_formats.size());
  std::ranges::transform(all_formats, names.begin(), &Format::name);
  return names;
}

void require_whole_blocks(std::string_view op, const Format& format, std::string_view what, int64_t count) {
  if (count < 0) reject("{}: {} must be at least 0; got {}", op, what, count);
  if (count % format.block_weights == 0) return;
  reject("{}: {} must be a multiple of {}, the size of a {} block; got {}", op, what, format.block_weights, format.name,
         count);
}

std::vector<WeightFormat> weight_formats() { return {all_formats.begin(), all_formats.end()}; }

int64_t weights_bytes(std::string_view format, int64_t weights) {
  const Format& found = require_format(format);
  require_whole_blocks(found.name, found, "the number of weights", weights);
  if (weights > max_elements) reject("{}: {} weights are more than the limit of {}", format, weights, max_elements);
  return stored_bytes(found, weights);
}

void quantize(std::string_view format, std::span<const float> weights, std::span<std::byte> blocks) {
  const Format& found = format_of_sizes(format, weights.size(), blocks.size());
  if (found.write == nullptr) {
    std::vector<std::string> others = format_names();
    std::erase_if(others, [](const std::string& name) { return require_format(name).write == nullptr; });
    reject("{} has no quantiser; these have one: {}", found.name, fmt::join(others, ", "));
  }
  auto* block = reinterpret_cast<uint8_t*>(blocks.data());
  for (size_t first = 0; first < weights.size(); first += found.block_weights, block += found.block_bytes) {
    if (found.write(&weights[first], block)) continue;
    reject("{} cannot hold the {} from index {}, which reach {}", found.name, counted(found.block_weights, "weight"),
           first, extreme_weight(&weights[first], static_cast<int>(found.block_weights)));
  }
}

void dequantize(std::string_view format, std::span<const std::byte> blocks, std::span<float> weights) {
  const Format& found = format_of_sizes(format, weights.size(), blocks.size());
  found.family->decode(found, blocks.data(), weights);
}

}  // namespace tftune
