// A GGUF file (versions 2 and 3) starts with typed metadata, and then a record for each tensor.
#include <algorithm>
#include <array>
#include <cstdio>
#include <map>

#include "ops/matmul/formats.hpp"
#include "tune/workload/header_reader.hpp"
#include "tune/workload/model_attention.hpp"

namespace tftune {
namespace {

constexpr uint32_t gguf_uint16 = 2;
constexpr uint32_t gguf_uint32 = 4;
constexpr uint32_t gguf_int32 = 5;
constexpr uint32_t gguf_bool = 7;
constexpr uint32_t gguf_string = 8;
constexpr uint32_t gguf_array = 9;

void skip_values(HeaderReader& reader, uint32_t type, uint64_t count, int depth) {
  // By type number. For a string and an array it is the least that one can take.
  constexpr std::array<uint64_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};
  if (type >= value_bytes.size()) reject("the header has a value of unknown type {}", type);
  if (depth > 8) reject("the header's arrays are nested deeper than the limit of 8 levels");
  reader.expect(count, value_bytes[type]);
  if (type != gguf_string && type != gguf_array) return reader.skip(count * value_bytes[type]);
  for (uint64_t index = 0; index < count; ++index) {
    if (type == gguf_string) {
      reader.skip(reader.number<uint64_t>());
    } else {
      const auto element_type = reader.number<uint32_t>();
      skip_values(reader, element_type, reader.number<uint64_t>(), depth + 1);
    }
  }
}

/// An integer or a flag, or an array of them. Any other value is skipped, and gives none.
std::vector<int32_t> read_numbers(HeaderReader& reader, uint32_t type) {
  const bool array = type == gguf_array;
  if (array) type = reader.number<uint32_t>();
  const uint64_t count = array ? reader.number<uint64_t>() : 1;
  const bool wanted = (type == gguf_uint32 || type == gguf_int32 || type == gguf_bool) && count <= max_model_tensors;
  if (!wanted) skip_values(reader, type, count, 1);
  std::vector<int32_t> numbers(wanted ? count : 0);
  for (int32_t& number : numbers) number = type == gguf_bool ? reader.number<uint8_t>() : reader.number<int32_t>();
  return numbers;
}

/// Keeps the few values that bear on the model's problems. Most keys start with the architecture's name.
void read_metadata_value(HeaderReader& reader, Checkpoint& checkpoint) {
  ModelFacts& facts = checkpoint.facts;
  const std::string key = reader.bytes(reader.number<uint64_t>());
  const auto type = reader.number<uint32_t>();
  const bool integer = type == gguf_uint32 || type == gguf_int32;
  if (integer && key.ends_with(".expert_used_count")) {
    facts.experts_used = std::max(reader.number<int32_t>(), 0);
  } else if (integer && key.ends_with(".pooling_type")) {
    if (reader.number<int32_t>() > 0) facts.task = ModelTask::features;
  } else if (type == gguf_bool && key.ends_with(".attention.causal")) {
    checkpoint.causal = reader.number<uint8_t>() != 0;
    if (!checkpoint.causal) facts.task = ModelTask::features;
  } else if (type == gguf_string && key == "general.architecture") {
    checkpoint.architecture = reader.bytes(reader.number<uint64_t>());
  } else if (const std::string own = key.substr(key.find('.') + 1); describes_attention(own)) {
    checkpoint.numbers[own] = read_numbers(reader, type);
  } else if (type == gguf_uint16 && key == "split.count") {
    checkpoint.files = std::max<int64_t>(reader.number<uint16_t>(), 1);
  } else {
    skip_values(reader, type, 1, 0);
  }
}

StoredType ggml_type(int32_t number) {
  using enum Storage;
  if (const auto* format = std::ranges::find(all_formats, number, &Format::gguf_type); format != all_formats.end()) {
    return {std::string(format->name), 8.0 * format->block_bytes / format->block_weights,
            format->block_weights > 1 ? blocks : floating};
  }
  static const std::map<int32_t, StoredType> types{{9, {"Q8_1", 9, quantised}}, {15, {"Q8_K", 9.125, quantised}},
                                                   {24, {"I8", 8, integer}},    {25, {"I16", 16, integer}},
                                                   {26, {"I32", 32, integer}},  {27, {"I64", 64, integer}},
                                                   {28, {"F64", 64, floating}}};
  const auto found = types.find(number);
  // New types are quantised ones. The width only weighs a share in a note, so the commonest one will do.
  return found != types.end() ? found->second : StoredType{fmt::format("ggml type {}", number), 4.5, quantised};
}

StoredTensor read_tensor_record(HeaderReader& reader) {
  StoredTensor tensor{reader.bytes(reader.number<uint64_t>()), {}, {}};
  const auto rank = reader.number<uint32_t>();
  if (rank > 8) reject("a tensor has {} dimensions: the file is damaged", rank);
  for (uint32_t axis = 0; axis < rank; ++axis) tensor.shape.push_back(reader.number<int64_t>());
  std::ranges::reverse(tensor.shape);  // GGUF lists the innermost dimension first.
  tensor.type = ggml_type(reader.number<int32_t>());
  reader.skip(sizeof(uint64_t));  // The data's offset.
  return tensor;
}

void read_gguf_part(const std::filesystem::path& file, Checkpoint& checkpoint) {
  std::vector<StoredTensor>& tensors = checkpoint.tensors;
  HeaderReader reader(file);
  in_context(file.string(), [&] {
    if (reader.bytes(4) != "GGUF") reject("not a GGUF file: it does not start with \"GGUF\"");
    if (const auto version = reader.number<uint32_t>(); version != 2 && version != 3) {
      reject("GGUF version {} is not supported; versions 2 and 3, little-endian, are", version);
    }
    const auto count = reader.number<uint64_t>();
    const auto metadata = reader.number<uint64_t>();
    if (count > max_model_tensors - tensors.size())
      reject("the header claims more than the limit of {} tensors", max_model_tensors);
    reader.expect(metadata, 13);
    for (uint64_t index = 0; index < metadata; ++index) read_metadata_value(reader, checkpoint);
    for (uint64_t index = 0; index < count; ++index) tensors.push_back(read_tensor_record(reader));
  });
}

}  // namespace

bool is_gguf(const std::filesystem::path& file) {
  // Reading a pipe would use up its first bytes.
  if (std::error_code absent; !std::filesystem::is_regular_file(file, absent)) return false;
  std::string start(4, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == "GGUF";
}

Checkpoint read_gguf(const std::filesystem::path& file) {
  Checkpoint checkpoint;
  const std::string stem = file.stem().string();
  const size_t suffix = stem.size() - std::min(stem.size(), std::string_view("-00001-of-00003").size());
  unsigned parts = 0;
  if (std::sscanf(stem.c_str() + suffix, "-%*5u-of-%5u", &parts) != 1) read_gguf_part(file, checkpoint);
  for (unsigned part = 1; part <= parts; ++part) {
    const std::string name =
        fmt::format("{}-{:05}-of-{:05}{}", stem.substr(0, suffix), part, parts, file.extension().string());
    read_gguf_part(file.parent_path() / name, checkpoint);
  }
  if (checkpoint.files > std::max(parts, 1U)) {
    reject("{0} is one of a model's {1} files, which must be named like model-00001-of-{1:05}.gguf", file.string(),
           checkpoint.files);
  }
  return checkpoint;
}

}  // namespace tftune
