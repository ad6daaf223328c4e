// A GGUF file (versions 2 and 3) starts with typed metadata, which is skipped, and then a record for each tensor.
#include <algorithm>
#include <array>
#include <cstdio>

#include "tune/workload/header_reader.hpp"

namespace tftune {
namespace {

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

/// From ggml's type numbers: F32, F16, F64 and BF16; I8 to I64; Q1_0.
Storage storage_of(uint32_t type) {
  if (type == 0 || type == 1 || type == 28 || type == 30) return Storage::floating;
  if (type >= 24 && type <= 27) return Storage::integer;
  return type == 41 ? Storage::one_bit : Storage::quantised;
}

StoredTensor read_tensor_record(HeaderReader& reader) {
  StoredTensor tensor{reader.bytes(reader.number<uint64_t>()), {}, {}};
  const auto rank = reader.number<uint32_t>();
  if (rank > 8) reject("a tensor has {} dimensions: the file is damaged", rank);
  for (uint32_t axis = 0; axis < rank; ++axis) tensor.shape.push_back(reader.number<int64_t>());
  std::ranges::reverse(tensor.shape);  // GGUF lists the innermost dimension first.
  tensor.storage = storage_of(reader.number<uint32_t>());
  reader.skip(sizeof(uint64_t));  // The data's offset.
  return tensor;
}

void read_gguf_part(const std::filesystem::path& file, std::vector<StoredTensor>& tensors) {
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
    for (uint64_t index = 0; index < metadata; ++index) {
      skip_values(reader, gguf_string, 1, 0);
      skip_values(reader, reader.number<uint32_t>(), 1, 0);
    }
    for (uint64_t index = 0; index < count; ++index) tensors.push_back(read_tensor_record(reader));
  });
}

}  // namespace

std::vector<StoredTensor> read_gguf(const std::filesystem::path& file) {
  std::vector<StoredTensor> tensors;
  const std::string stem = file.stem().string();
  const size_t suffix = stem.size() - std::min(stem.size(), std::string_view("-00001-of-00003").size());
  unsigned parts = 0;
  if (std::sscanf(stem.c_str() + suffix, "-%*5u-of-%5u", &parts) != 1) read_gguf_part(file, tensors);
  for (unsigned part = 1; part <= parts; ++part) {
    const std::string name =
        fmt::format("{}-{:05}-of-{:05}{}", stem.substr(0, suffix), part, parts, file.extension().string());
    read_gguf_part(file.parent_path() / name, tensors);
  }
  return tensors;
}

}  // namespace tftune
