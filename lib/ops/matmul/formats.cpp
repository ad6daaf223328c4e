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

void decode_block(const Format& format, const uint8_t* block, float* weights) {
  const Encoding& encoding = format.encoding;
  if (format.read == nullptr) {
    const auto bits = read_bytes<uint16_t>(block);
    *weights = encoding.family == Family::bf16 ? bf16_to_float(bits) : half_to_float(bits);
    return;
  }
  BlockFields fields;
  format.read(block, fields);
  const float scale = encoding.exponent ? std::ldexp(1.0F, fields.scale - 128) : half_to_float(fields.scale);
  for (int run = 0; run < encoding.group / encoding.run; ++run) {
    const float step = encoding.sub_scales ? scale * fields.sub_scales[run] : scale;
    const float minimum = encoding.minima ? half_to_float(fields.minimum_scale) * fields.minima[run] : 0;
    for (int at = run * encoding.run; at < (run + 1) * encoding.run; ++at) {
      const uint8_t code = fields.codes[at];
      const int value = encoding.has_levels() ? encoding.levels[code] : static_cast<int8_t>(code) - encoding.zero;
      weights[at] = step * static_cast<float>(value) - minimum;
    }
  }
}

}  // namespace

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
  const auto* block = reinterpret_cast<const uint8_t*>(blocks.data());
  for (size_t first = 0; first < weights.size(); first += found.block_weights, block += found.block_bytes)
    decode_block(found, block, &weights[first]);
}

}  // namespace tftune
