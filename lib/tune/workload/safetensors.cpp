// A safetensors file starts with a 64-bit length and that many bytes of JSON, which give each tensor's type and shape.
#include <charconv>
#include <set>

#include "base/json.hpp"
#include "tune/workload/header_reader.hpp"

namespace tftune {
namespace {

StoredType safetensors_type(const std::string& type, const std::string& tensor) {
  // The first number in a type's name is its width, as in BF16 and F8_E4M3. Only BOOL has none.
  int bits = 8;
  std::from_chars(type.data() + std::min(type.find_first_of("123456789"), type.size()), type.data() + type.size(),
                  bits);
  // Quantisers keep their packed weights in integers or in floats of 8 bits and fewer.
  const bool integer = type.starts_with('I') || type.starts_with('U') || type == "BOOL";
  const bool packed = tensor.ends_with("weight") || tensor.ends_with("weight_packed") || tensor.ends_with("blocks");
  if (integer) return {type, static_cast<double>(bits), packed ? Storage::quantised : Storage::integer};
  return {type, static_cast<double>(bits), bits > 8 ? Storage::floating : Storage::quantised};
}

StoredTensor tensor_from(const std::string& name, const Json& json) {
  StoredTensor tensor{name, {}, safetensors_type(text_at(json, "dtype"), name)};
  for (const Json& extent : array_at(json, "shape")) tensor.shape.push_back(integer_at({{"shape", extent}}, "shape"));
  return tensor;
}

}  // namespace

Checkpoint read_safetensors(const std::filesystem::path& file) {
  HeaderReader reader(file);
  return in_context(file.string(), [&] {
    const Json header = parse_json(reader.bytes(reader.number<uint64_t>()));
    if (!header.is_object()) reject("the header is not a JSON object");
    std::vector<StoredTensor> tensors;
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      tensors.push_back(in_context(item.key(), [&] { return tensor_from(item.key(), item.value()); }));
    }
    return Checkpoint{std::move(tensors), {}};
  });
}

Checkpoint read_safetensors_index(const std::filesystem::path& file) {
  const Json index = read_json(file, max_header_bytes);
  std::set<std::filesystem::path> shards;
  in_context(file.string(), [&] {
    const Json& weights = object_at(index, "weight_map");
    for (const auto& item : weights.items())
      shards.insert(std::filesystem::path(text_at(weights, item.key())).lexically_normal());
  });
  std::vector<StoredTensor> tensors;
  for (const auto& shard : shards) {
    if (shard.is_absolute() || shard.empty() || *shard.begin() == "..") {
      reject("{}: the shard '{}' is not in the model's folder", file.string(), shard.string());
    }
    Checkpoint part = read_safetensors(file.parent_path() / shard);
    std::ranges::move(part.tensors, std::back_inserter(tensors));
    if (std::ssize(tensors) > max_model_tensors) break;
  }
  return Checkpoint{std::move(tensors), {}};
}

}  // namespace tftune
