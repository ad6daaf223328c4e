// A safetensors file starts with a 64-bit length and that many bytes of JSON, which give each tensor's type and shape.
#include <set>

#include "base/json.hpp"
#include "tune/workload/header_reader.hpp"

namespace tftune {
namespace {

StoredTensor tensor_from(const std::string& name, const Json& json) {
  const std::string& type = text_at(json, "dtype");
  const bool floating = type == "F32" || type == "F16" || type == "BF16" || type == "F64";
  // Quantisers keep their packed weights in integers or in floats of 8 bits and fewer.
  const bool packed = name.ends_with("weight") || name.ends_with("weight_packed");
  StoredTensor tensor{name, {}, floating ? Storage::floating : packed ? Storage::quantised : Storage::integer};
  for (const Json& extent : array_at(json, "shape")) tensor.shape.push_back(integer_at({{"shape", extent}}, "shape"));
  return tensor;
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const std::filesystem::path& file) {
  HeaderReader reader(file);
  return in_context(file.string(), [&] {
    const Json header = parse_json(reader.bytes(reader.number<uint64_t>()));
    if (!header.is_object()) reject("the header is not a JSON object");
    std::vector<StoredTensor> tensors;
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      tensors.push_back(in_context(item.key(), [&] { return tensor_from(item.key(), item.value()); }));
    }
    return tensors;
  });
}

std::vector<StoredTensor> read_safetensors_index(const std::filesystem::path& file) {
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
    std::ranges::move(read_safetensors(file.parent_path() / shard), std::back_inserter(tensors));
    if (std::ssize(tensors) > max_model_tensors) break;
  }
  return tensors;
}

}  // namespace tftune
