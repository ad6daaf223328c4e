// The jobs that a model's config or checkpoint gives.

#include <numeric>

#include "base/json.hpp"
#include "base/text.hpp"
#include "support/common.hpp"
#include "support/data.hpp"
#include "tftune/attention.hpp"
#include "tune/workload/model_jobs.hpp"

namespace tftune::test {
namespace {

/// Counts by "op n k", with a format in place of "matmul", and without attention.
using LayerCounts = std::map<std::string, int64_t>;

LayerCounts counts_of(const std::filesystem::path& model, int64_t batch, Selection selection = {}) {
  selection.model = model;
  selection.batches = {batch};
  LayerCounts counts;
  for (const Job& job : select_workload(devices_of(context_per_isa().front()), selection).jobs) {
    const Problem& problem = job.problem;
    if (problem.op == "attention") continue;
    counts[fmt::format("{} {} {}", problem.op == "matmul" ? problem.attributes.at("weights") : problem.op,
                       dimension(problem, "n"), dimension(problem, problem.op == "adam" ? "tensors" : "k"))] +=
        job.count;
  }
  return counts;
}

/// Counts by "m n k", of the products alone, in fp32.
LayerCounts products_of(const std::filesystem::path& model, int64_t batch) {
  LayerCounts counts;
  for (const Job& job : model_jobs(read_model(model), {.dtype = "f32", .batches = {batch}, .purpose = "inference"})) {
    const Problem& problem = job.problem;
    if (job.tunable == &require_tunable("attention")) continue;
    counts[fmt::format("{} {} {}", dimension(problem, "m"), dimension(problem, "n"), dimension(problem, "k"))] +=
        job.count;
  }
  return counts;
}

std::string notes_of(const std::filesystem::path& path) {
  const Model model = read_model(path);
  return fmt::format("{}", fmt::join(model.notes, "\n"));
}

int64_t parameters_of(const std::filesystem::path& path) {
  const Model model = read_model(path);
  return std::accumulate(model.tensors.begin(), model.tensors.end(), int64_t{0});
}

template <class Number>
std::string little_endian(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_length(const std::string& text) { return little_endian<uint64_t>(text.size()) + text; }

using TensorShapes = std::map<std::string, std::vector<int64_t>>;

/// A tensor is BF16, unless its name is followed by a colon and a type.
std::string safetensors_of(const TensorShapes& shapes) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [name, shape] : shapes) {
    const std::vector<std::string> parts = split(name + ":BF16", ':');
    header[parts[0]] = {{"dtype", parts[1]}, {"shape", shape}, {"data_offsets", {0, 0}}};
  }
  return with_length(dump(header) + "  ");
}

/// `shape` is innermost first, as in the file.
std::string gguf_tensor(const std::string& name, const std::vector<int64_t>& shape, uint32_t type) {
  std::string record = with_length(name) + little_endian<uint32_t>(shape.size());
  for (const int64_t extent : shape) record += little_endian(extent);
  return record + little_endian(type) + little_endian<uint64_t>(0);
}

std::string gguf_of(const std::vector<std::string>& tensors, const std::map<std::string, uint32_t>& numbers = {}) {
  std::string values;
  for (const auto& [key, value] : numbers)
    values += with_length(key) + little_endian<uint32_t>(4) + little_endian(value);
  const std::string text = with_length("general.architecture") + little_endian<uint32_t>(8) + with_length("qwen3");
  const std::string list = with_length("tokens") + little_endian<uint32_t>(9) + little_endian<uint32_t>(8) +
                           little_endian<uint64_t>(2) + with_length("a") + with_length("bc");
  return std::accumulate(tensors.begin(), tensors.end(),
                         "GGUF" + little_endian<uint32_t>(3) + little_endian<uint64_t>(tensors.size()) +
                             little_endian<uint64_t>(2 + numbers.size()) + text + list + values);
}

/// A GGUF whose `attending` blocks have attention. A key with several numbers is an array.
std::string attending_gguf(const std::string& architecture, const std::vector<int>& attending,
                           const std::map<std::string, std::vector<int32_t>>& numbers) {
  std::string file = "GGUF" + little_endian<uint32_t>(3) + little_endian<uint64_t>(attending.size() + 1) +
                     little_endian<uint64_t>(numbers.size() + 1) + with_length("general.architecture") +
                     little_endian<uint32_t>(8) + with_length(architecture);
  for (const auto& [key, values] : numbers) {
    const bool flags = key.ends_with("causal") || (key.ends_with("pattern") && values.size() > 1);
    file += with_length(fmt::format("{}.{}", architecture, key));
    if (values.size() > 1) file += little_endian<uint32_t>(9);
    file += little_endian<uint32_t>(flags ? 7 : 4);
    if (values.size() > 1) file += little_endian<uint64_t>(values.size());
    for (const int32_t value : values) file += flags ? little_endian<uint8_t>(value) : little_endian(value);
  }
  for (const int block : attending) file += gguf_tensor(fmt::format("blk.{}.attn_output.weight", block), {64, 64}, 1);
  return file + gguf_tensor("blk.0.ffn_up.weight", {64, 96}, 1);
}

/// Such as "28 x 16/8 128/128", for heads and key-value heads, then the widths of keys and values.
std::string attention_in(const std::filesystem::path& model) {
  std::vector<std::string> kinds;
  for (const auto& [layer, count] : read_model(model).attention.layers) {
    kinds.push_back(fmt::format("{} x {}/{} {}/{}{}{}", count, layer.heads, layer.kv_heads, layer.head,
                                layer.value_head, layer.window > 0 ? fmt::format(" window {}", layer.window) : "",
                                layer.cached ? "" : " uncached"));
  }
  return fmt::format("{}", fmt::join(kinds, ", "));
}

Workload workload_of(const std::filesystem::path& model, Selection selection) {
  selection.model = model;
  return select_workload(devices_of(context_per_isa().front()), selection);
}

/// The keys of the attention problems at one batch size. Their counts must add up to the layers.
std::vector<int64_t> ladder_of(const std::filesystem::path& model, int64_t batch, int64_t context, int layers) {
  std::vector<int64_t> rungs;
  double calls = 0;
  for (const Job& job : workload_of(model, {.ops = {"attention"}, .batches = {batch}, .context = context}).jobs) {
    rungs.push_back(dimension(job.problem, "keys"));
    calls += job.count;
  }
  CHECK(calls == doctest::Approx(layers));
  return rungs;
}

const std::string tiny_llama =
    R"({"model_type": "llama", "hidden_size": 256, "num_hidden_layers": 4, "intermediate_size": 64, "vocab_size": 99,
        "num_attention_heads": 4, "num_key_value_heads": 2})";

const std::string tiny_gpt2 =
    R"({"model_type": "gpt2", "n_embd": 128, "n_layer": 1, "n_inner": null, "vocab_size": 1000, "n_positions": 10})";
const LayerCounts tiny_gpt2_counts{{"gemm 384 128", 1}, {"gemm 128 128", 1},  {"gemm 512 128", 1},
                                   {"gemm 128 512", 1}, {"gemm 1000 128", 1}, {"adam 327808 16", 1}};

}  // namespace

TEST_SUITE("model") {
  TEST_CASE("needs outside data: real configs give their models' layers" * needs(!test_data().empty())) {
    const Json all = read_json(test_data() / "models/expected.json", mebi);
    REQUIRE(all.size() >= 11);
    for (const auto& item : all.items()) {
      INFO(item.key());
      const auto key = [](const Json& layer) {
        return fmt::format("gemm {} {}", layer["n"].get<int>(), layer["k"].get<int>());
      };
      LayerCounts expected;
      for (const Json& layer : item.value()["shapes"]) expected[key(layer)] = layer["count"];
      const auto folder = test_data() / "models" / item.key();
      CHECK(counts_of(folder, 512, {.dtype = "f32", .purpose = "inference"}) == expected);
      ++expected[key(item.value()["head"])];
      CHECK(counts_of(folder, 8, {.dtype = "f32", .purpose = "inference"}) == expected);
    }
    // The published parameter counts.
    for (const auto& [name, parameters] : {std::pair<const char*, int64_t>("gpt2", 124439808),
                                           {"bert-base-uncased", 109482240},
                                           {"t5-small", 60506624},
                                           {"llama-3-8b", 8030261248},
                                           {"qwen3-0.6b", 596049920},
                                           {"phi-3-mini", 3821079552},
                                           {"mixtral-8x7b", 46702792704}}) {
      CHECK(parameters_of(test_data() / "models" / name) == parameters);
    }
  }

  TEST_CASE("the head runs at small batches only, unless training; the optimizer unless for inference") {
    const Folder folder;
    folder.write("config.json", "\xEF\xBB\xBF" + tiny_gpt2 + "\r\n");
    CHECK(counts_of(folder.path(), 8) == tiny_gpt2_counts);
    CHECK(counts_of(folder.path(), 512, {.purpose = "training"}) == tiny_gpt2_counts);
    CHECK_FALSE(counts_of(folder.path(), 512).contains("gemm 1000 128"));
    CHECK_FALSE(counts_of(folder.path(), 8, {.purpose = "inference"}).contains("adam 327808 16"));
    CHECK(counts_of(folder.path(), 512, {.ops = {"matmul"}, .attributes = {{"weights", "q1_0"}}}) ==
          LayerCounts{{"q1_0 384 128", 1}, {"q1_0 128 128", 1}, {"q1_0 512 128", 1}, {"q1_0 128 512", 1}});
  }

  TEST_CASE("a config that cannot be trusted is refused, never guessed at") {
    const Folder folder;
    const auto read = [&](const std::string& text) { return read_model(folder.write("config.json", text)); };
    CHECK_REJECTS(read_model(folder.path()), "holds no config.json");
    CHECK_REJECTS(read_model(folder.write("ggml-tiny.bin", "lmgg")), "no config.json, safetensors or GGUF file");
    CHECK_REJECTS(read(R"({"model_type": "mamba", "hidden_size": 768})"), "'mamba' is not known");
    CHECK_REJECTS(read(R"({"hidden_size": 768})"), "no 'model_type'");
    CHECK_REJECTS(read(R"({"model_type": "llama", "hidden_size": null})"), "'hidden_size' is missing");
    CHECK_REJECTS(read(R"({"model_type": "clip", "text_config": {}})"), "'clip_text' is not known");
    CHECK_REJECTS(read(R"({"model_type": "mixtral", "num_experts_per_tok": 9})"), "at most the 8 experts");
    CHECK_REJECTS(read(R"({"model_type": "llama", "mlp_bias": 1})"), "'mlp_bias' must be true or false");
    CHECK_REJECTS(read(R"({"model_type": "gpt2", "n_embd": -1})"), "'n_embd' must be a whole number from 1");
    CHECK_REJECTS(read(R"({"model_type": "gpt2", "n_embd": 8, "n_layer": 9999999, "vocab_size": 8})"),
                  "limit of 1000000 tensors");
  }

  TEST_CASE("GPT-2's checkpoint, with transposed weights, tables and a mask, gives what its config gives") {
    const Folder folder;
    std::map<std::string, std::vector<int64_t>> shapes{
        {"wte.weight", {1000, 128}}, {"wpe.weight", {10, 128}}, {"h.0.attn.bias", {1, 1, 10, 10}}};
    for (const std::string norm : {"h.0.ln_1", "h.0.ln_2", "ln_f"})
      shapes[norm + ".weight"] = shapes[norm + ".bias"] = {128};
    for (const auto& [name, k, n] : {std::tuple<std::string, int, int>("attn.c_attn", 128, 384),
                                     {"attn.c_proj", 128, 128},
                                     {"mlp.c_fc", 128, 512},
                                     {"mlp.c_proj", 512, 128}}) {
      shapes["h.0." + name + ".weight"] = {k, n};
      shapes["h.0." + name + ".bias"] = {n};
    }
    folder.write("model.safetensors", safetensors_of(shapes));
    folder.write("config.json", R"({"model_type": "unheard-of"})");
    CHECK(counts_of(folder.path(), 8, {.dtype = "f32"}) == tiny_gpt2_counts);
  }

  TEST_CASE("a sharded checkpoint is read through its index") {
    const Folder folder;
    folder.write("model-00001-of-00002.safetensors", safetensors_of({{"model.embed_tokens.weight", {99, 8}},
                                                                     {"layers.0.c_fc.weight", {32, 8}},
                                                                     {"layers.0.c_fc.bias", {32}}}));
    folder.write(
        "model.safetensors.index.json",
        R"({"weight_map": {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}})");
    CHECK_REJECTS(read_model(folder.path()), "model-00002-of-00002.safetensors: No such file");
    folder.write("model-00002-of-00002.safetensors",
                 safetensors_of({{"layers.1.c_fc.weight", {32, 8}}, {"lm_head.weight", {99, 8}}}));
    CHECK(counts_of(folder.path(), 1, {.ops = {"gemm"}}) == LayerCounts{{"gemm 32 8", 2}, {"gemm 99 8", 1}});
    CHECK_REJECTS(read_model(folder.write("a.index.json", R"({"weight_map": {"a": "../other.safetensors"}})")),
                  "not in the model's folder");
  }

  TEST_CASE("each tensor is tuned in its own format, unless the selectors ask for another or tftune lacks it") {
    const Folder folder;
    folder.write("tiny-00001-of-00002.gguf", gguf_of({gguf_tensor("token_embd.weight", {256, 999}, 41),
                                                      gguf_tensor("blk.0.attn_norm.weight", {256}, 0),
                                                      gguf_tensor("blk.0.ffn_up.weight", {256, 640}, 41)}));
    folder.write("tiny-00002-of-00002.gguf", gguf_of({gguf_tensor("blk.0.ffn_gate_inp.weight", {256, 4}, 1),
                                                      gguf_tensor("blk.0.ffn_down_exps.weight", {128, 256, 4}, 41),
                                                      gguf_tensor("blk.0.attn_q.weight", {256, 256}, 12),
                                                      gguf_tensor("blk.0.attn_k.weight", {256, 64}, 15)}));
    CHECK(counts_of(folder.path(), 1) ==
          LayerCounts{
              {"q1_0 999 256", 1}, {"q1_0 640 256", 1}, {"q1_0 256 128", 1}, {"f16 4 256", 1}, {"q4_k 256 256", 1}});
    CHECK(counts_of(folder.path(), 1, {.dtype = "f32"}) ==
          LayerCounts{
              {"q1_0 999 256", 1}, {"q1_0 640 256", 1}, {"q1_0 256 128", 1}, {"gemm 4 256", 1}, {"gemm 256 256", 1}});
    CHECK(counts_of(folder.path(), 1, {.ops = {"gemm"}}) == LayerCounts{{"gemm 4 256", 1}, {"gemm 256 256", 1}});
    CHECK(counts_of(folder.path(), 512, {.attributes = {{"weights", "q8_0"}}}) ==
          LayerCounts{{"q8_0 640 256", 1}, {"q8_0 256 128", 1}, {"q8_0 4 256", 1}, {"q8_0 256 256", 1}});
    CHECK_HAS(read_model(folder.path()).notes.at(0), "left out: quantised layers in Q8_K");
    CHECK_REJECTS(counts_of(folder.path(), 1, {.purpose = "training"}), "quantised");
  }

  TEST_CASE("a GGUF is known by its first bytes, and one in 16 bits is for inference by default") {
    const Folder folder;
    const auto file = folder.write("sha256-00", gguf_of({gguf_tensor("blk.0.ffn_up.weight", {256, 640}, 1)}));
    folder.write("sha256-01", "{}");
    CHECK(read_model(folder.path()).gguf == file);
    CHECK(counts_of(file, 1) == LayerCounts{{"f16 640 256", 1}});
    CHECK(counts_of(file, 1, {.ops = {"adam"}}) == LayerCounts{{"adam 163840 1", 1}});
    CHECK(counts_of(file, 1, {.purpose = "training"}).contains("adam 163840 1"));
  }

  TEST_CASE("a part of a split GGUF whose name does not lead to the others is refused") {
    const Folder folder;
    const std::string part = "GGUF" + little_endian<uint32_t>(3) + little_endian<uint64_t>(1) +
                             little_endian<uint64_t>(1) + with_length("split.count") + little_endian<uint32_t>(2) +
                             little_endian<uint16_t>(3) + gguf_tensor("blk.0.ffn_up.weight", {256, 640}, 1);
    CHECK_REJECTS(read_model(folder.write("sha256-00", part)), "one of a model's 3 files");
  }

  TEST_CASE("a mixture's stack is one matmul of the experts that are busy, and ggml's activations are fp32") {
    const Folder folder;
    const auto file = folder.write("a.gguf", gguf_of({gguf_tensor("blk.0.ffn_up_exps.weight", {32, 48, 128}, 30)},
                                                     {{"qwen3moe.expert_used_count", 8}}));
    for (const auto& [batch, experts, rows] : {std::array{1, 8, 1}, {8, 52, 1}, {64, 126, 4}, {512, 128, 32}}) {
      const Job job = model_jobs(read_model(file), {.batches = {batch}}).front();
      CHECK(job.problem.shape == Shape{{"batch", {experts}}, {"m", {rows}}, {"n", {48}}, {"k", {32}}});
      CHECK(job.problem.dtype == "f32");
      CHECK(job.count == 1);
    }
  }

  TEST_CASE("experts get their part of the batch, however they are stored") {
    const Folder folder;
    TensorShapes separate;
    for (int expert = 0; expert < 16; ++expert) {
      separate[fmt::format("layers.0.mlp.experts.{}.gate_up_proj.weight", expert)] = {96, 32};
      separate[fmt::format("layers.0.mlp.experts.{}.down_proj.weight", expert)] = {32, 48};
    }
    const std::string experts = "layers.0.mlp.experts.";
    for (const TensorShapes& shapes :
         {separate, TensorShapes{{experts + "gate_up_proj", {16, 96, 32}}, {experts + "down_proj", {16, 32, 48}}},
          TensorShapes{{experts + "gate_up_proj", {16, 32, 96}},
                       {experts + "down_proj", {16, 48, 32}},
                       {experts + "down_proj_bias", {16, 32}}}}) {
      const auto file = folder.write("model.safetensors", safetensors_of(shapes));
      folder.write("config.json", R"({"text_config": {"hidden_size": 32, "num_experts_per_tok": 4}})");
      CHECK(products_of(file, 1) == LayerCounts{{"1 96 32", 4}, {"1 32 48", 4}});
      CHECK(products_of(file, 512) == LayerCounts{{"128 96 32", 16}, {"128 32 48", 16}});
      CHECK(notes_of(file).empty());
      folder.write("config.json", R"({"hidden_size": 32})");
      CHECK(products_of(file, 512) == LayerCounts{{"64 96 32", 16}, {"64 32 48", 16}});
      CHECK_HAS(notes_of(file), "assumed to use 2 experts");
    }
  }

  TEST_CASE("a GGUF file says how many experts are used, and every attention head gets the whole batch") {
    const Folder folder;
    const auto file = folder.write("a.gguf", gguf_of({gguf_tensor("blk.0.ffn_up_exps.weight", {32, 48, 64}, 0),
                                                      gguf_tensor("blk.0.ffn_up_shexp.weight", {32, 40}, 0),
                                                      gguf_tensor("blk.0.attn_k_b.weight", {8, 24, 5}, 0)},
                                                     {{"deepseek2.expert_used_count", 6}}));
    CHECK(products_of(file, 8) == LayerCounts{{"1 48 32", 48}, {"8 40 32", 1}, {"8 24 8", 5}});
    CHECK(products_of(file, 512) == LayerCounts{{"48 48 32", 64}, {"512 40 32", 1}, {"512 24 8", 5}});
    CHECK(notes_of(file).empty());
  }

  TEST_CASE("a config's experts get their part of the batch, and its shared and dense layers the whole") {
    const Folder folder;
    const auto file = folder.write("config.json", R"({"model_type": "qwen2_moe", "hidden_size": 32, "vocab_size": 99,
        "num_hidden_layers": 3, "mlp_only_layers": [1], "intermediate_size": 50, "moe_intermediate_size": 10,
        "shared_expert_intermediate_size": 20, "num_experts": 8, "num_experts_per_tok": 2})");
    CHECK(products_of(file, 64) == LayerCounts{{"64 32 32", 12},
                                               {"64 50 32", 2},
                                               {"64 32 50", 1},
                                               {"64 8 32", 2},
                                               {"16 10 32", 32},
                                               {"16 32 10", 16},
                                               {"64 20 32", 4},
                                               {"64 32 20", 2},
                                               {"64 1 32", 2}});
  }

  TEST_CASE("tensors that give no problem are named, with their share of the bytes") {
    const Folder folder;
    const auto file =
        folder.write("model.safetensors", safetensors_of({{"stages.0.conv.weight", {10, 10, 2, 2}},
                                                          {"stages.1.conv.weight", {10, 10, 2, 2}},
                                                          {"stages.1.shortcut.weight:F32", {20, 10, 1, 1}},
                                                          {"mixer.A_log", {30, 10}},
                                                          {"moe.w1", {2, 5, 10}},
                                                          {"cls_token", {1, 1, 100}},
                                                          {"pos_embed", {1, 30, 10}}}));
    CHECK(products_of(file, 49) == LayerCounts{{"49 20 10", 1}});
    CHECK_HAS(notes_of(file), "no kernels for (2 tensors, 40.0% of the checkpoint's bytes: stages.*.conv.weight)");
    CHECK_HAS(notes_of(file), "not known (2 tensors, 20.0% of the checkpoint's bytes: mixer.A_log, moe.w1)");
    CHECK_HAS(notes_of(file), "counts pixels (1 tensor, 20.0%");
    folder.write("config.json", "{");
    CHECK_HAS(notes_of(file), "the config beside the weights is not used");
    CHECK_REJECTS(read_model(folder.write("a.safetensors", safetensors_of({{"a.weight", {4, 4, 3}}}))), "100.0%");
  }

  TEST_CASE("quantised layers are named with their scales, and the model has no optimizer step") {
    const Folder folder;
    // Each has 192 bytes, beside the 64 of the float layer.
    for (TensorShapes shapes :
         {TensorShapes{{"a.experts.up_blocks:U8", {2, 5, 1, 16}}, {"a.experts.up_scales:U8", {2, 16, 1}}},
          TensorShapes{{"a.experts.up_proj:F8_E4M3", {2, 8, 8}}, {"a.experts.up_proj_scale:F32", {2, 8, 1}}},
          TensorShapes{{"a.weight:F8_E4M3", {16, 8}}, {"a.weight_scale_inv:F32", {4, 4}}},
          TensorShapes{{"a.qweight:I32", {2, 16}}, {"a.qzeros:I32", {2, 4}}, {"a.scales:F16", {2, 8}}},
          TensorShapes{{"a.weight:U8", {128, 1}}, {"a.weight.absmax:F32", {16}}}}) {
      INFO(shapes.begin()->first);
      shapes["fc.weight"] = {8, 4};
      const auto file = folder.write("model.safetensors", safetensors_of(shapes));
      CHECK(counts_of(file, 1) == LayerCounts{{"bf16 8 4", 1}});
      CHECK_HAS(read_model(file).notes.at(0), "left out: quantised layers");
      CHECK_HAS(read_model(file).notes.at(0), "75.0% of the checkpoint's bytes");
    }
  }

  TEST_CASE("a config of 16 bits is tuned in its type, and a quantised one as fp32, with a note") {
    const Folder folder;
    const auto with = [&](const std::string& field) {
      return folder.write("config.json", "{" + field + "," + tiny_gpt2.substr(1));
    };
    CHECK(notes_of(with(R"("torch_dtype": "float32")")).empty());
    CHECK(model_jobs(read_model(with(R"("torch_dtype": "bfloat16")")), {}).front().problem.dtype == "bf16");
    CHECK(counts_of(with(R"("dtype": "float16")"), 8).at("f16 384 128") == 1);
    CHECK(counts_of(folder.path(), 8, {.purpose = "training"}) == tiny_gpt2_counts);
    const auto file = with(R"("quantization_config": {"quant_method": "fp8"})");
    CHECK_HAS(notes_of(file), "quantised (fp8)");
    CHECK(counts_of(file, 8) == counts_of(file, 8, {.purpose = "inference"}));
    CHECK_REJECTS(counts_of(file, 8, {.purpose = "training"}), "quantised");
  }

  TEST_CASE("the token table is a head only in a model that predicts tokens") {
    const auto has_head = [](TensorShapes shapes, const std::string& architecture = "") {
      const Folder folder;
      shapes["layers.0.fc.weight"] = {8, 8};
      folder.write("model.safetensors", safetensors_of(shapes));
      folder.write("config.json", dump({{"architectures", Json::array({architecture})}}));
      return products_of(folder.path(), 1).contains("1 99 8");
    };
    const TensorShapes::value_type encoder{"embeddings.word_embeddings.weight", {99, 8}};
    const TensorShapes::value_type decoder{"embed_tokens.weight", {99, 8}};
    CHECK(has_head({decoder}));
    CHECK(has_head({decoder, {"vision.pooler.dense.weight", {8, 8}}}, "GemmaForConditionalGeneration"));
    CHECK(has_head({encoder, {"vocab_projector.bias", {99}}}));
    CHECK_FALSE(has_head({encoder}));
    CHECK_FALSE(has_head({decoder}, "Qwen3Model"));
    CHECK_FALSE(has_head({decoder, {"score.weight", {2, 8}}}));
    CHECK_FALSE(has_head({{"shared.weight", {99, 8}}, {"encoder.block.0.q.weight", {8, 8}}}));

    const Folder folder;
    const std::vector tensors{gguf_tensor("token_embd.weight", {8, 99}, 0), gguf_tensor("blk.0.q.weight", {8, 8}, 0)};
    CHECK(products_of(folder.write("a.gguf", gguf_of(tensors, {{"qwen3.pooling_type", 3}})), 1).size() == 1);
    const auto config = [&](const std::string& architecture) {
      return folder.write(
          "config.json",
          dump({{"model_type", "llama"}, {"num_labels", 5}, {"architectures", Json::array({architecture})}}));
    };
    CHECK(products_of(config("LlamaForCausalLM"), 1).contains("1 32000 4096"));
    CHECK(products_of(config("LlamaForSequenceClassification"), 1).contains("1 5 4096"));
    CHECK(products_of(config("LlamaForTokenClassification"), 512).contains("512 5 4096"));
    for (const char* name : {"LlamaModel", "LlamaForSequenceClassification", "LlamaForRanking"})
      CHECK_FALSE(products_of(config(name), 1).contains("1 32000 4096"));
    CHECK_HAS(notes_of(config("LlamaForRanking")), "the head of LlamaForRanking");
  }

  TEST_CASE("a sparse config takes its family's defaults") {
    const Folder folder;
    const auto file = folder.write("config.json", R"({"model_type": "llava", "text_config": {"vocab_size": 32064}})");
    CHECK(products_of(file, 1) ==
          LayerCounts{{"1 4096 4096", 128}, {"1 11008 4096", 64}, {"1 4096 11008", 32}, {"1 32064 4096", 1}});
    CHECK_HAS(notes_of(file), "the defaults of llama: hidden_size=4096, num_hidden_layers=32");
    CHECK_HAS(notes_of(file), "only the language model");
  }

  TEST_CASE("every family has the parameters that Transformers gives its default config") {
    const Folder folder;
    // clang-format off
    const std::map<std::string, int64_t> parameters{
        {"bart", 406291456}, {"bert", 109482240}, {"bloom", 16156544}, {"camembert", 109482240},
        {"cohere", 34980831232}, {"cohere2", 34980831232}, {"deepseek_v2", 38612307968}, {"deepseek_v3", 671026404352},
        {"distilbert", 66362880}, {"electra", 13483008}, {"ernie4_5", 360748032}, {"exaone4", 9429069824},
        {"falcon", 6921720704}, {"gemma", 8537680896}, {"gemma2", 2614341888}, {"gemma3_text", 2628658432},
        {"glm", 9399951360}, {"glm4", 9400279040}, {"glm4_moe", 103481200640}, {"gpt2", 124439808},
        {"gpt_bigcode", 111446784}, {"gpt_neox", 20554567680}, {"gpt_oss", 116829156672}, {"gptj", 6050882784},
        {"granite", 6738415616}, {"granitemoe", 37039116288}, {"llama", 6738415616}, {"mbart", 406295552},
        {"ministral", 7241732096}, {"ministral3", 8489553920}, {"mistral", 7241732096}, {"mixtral", 46702792704},
        {"modernbert", 149014272}, {"mpnet", 109484928}, {"mt5", 172119424}, {"nemotron", 17642041344},
        {"olmo", 6888095744}, {"olmo2", 6888624128}, {"olmo3", 6888624128}, {"olmoe", 13361612800}, {"opt", 125239296},
        {"phi", 1418270720}, {"phi3", 3821079552}, {"phimoe", 41872793600}, {"qwen2", 12049846272},
        {"qwen2_5_vl", 72706203648}, {"qwen2_5_vl_text", 72706203648}, {"qwen2_moe", 14315784192},
        {"qwen2_vl", 72706203648}, {"qwen2_vl_text", 72706203648}, {"qwen3", 12049461248}, {"qwen3_moe", 15350731776},
        {"qwen3_vl_moe_text", 13485121536}, {"qwen3_vl_text", 12049461248}, {"roberta", 124644864},
        {"seed_oss", 28921040896}, {"smollm3", 3075098624}, {"stablelm", 2795443200}, {"starcoder2", 3030371328},
        {"t5", 60506624}, {"xlm-roberta", 109482240},
    };
    // clang-format on
    for (const auto& family : parameters) {
      INFO(family.first);
      // DeepSeek V2 has no default for the experts that are used, and no count of parameters depends on them.
      const Json config{{"model_type", family.first}, {"num_experts_per_tok", 2}};
      CHECK(parameters_of(folder.write("config.json", dump(config))) == family.second);
    }
  }

  TEST_CASE("needs outside data: real configs give their models' attention" * needs(!test_data().empty())) {
    for (const auto& [name, layers] : {std::pair("gpt2", "12 x 12/12 64/64"),
                                       {"bert-base-uncased", "12 x 12/12 64/64 uncached"},
                                       {"t5-small", "6 x 8/8 64/64 uncached, 12 x 8/8 64/64"},
                                       {"llama-3-8b", "32 x 32/8 128/128"},
                                       {"mistral-7b-v0.3", "32 x 32/8 128/128"},
                                       {"qwen3-0.6b", "28 x 16/8 128/128"},
                                       {"qwen3-vl-2b", "28 x 16/8 128/128"},
                                       {"phi-3-mini", "32 x 32/32 96/96 window 2047"}}) {
      CHECK(attention_in(test_data() / "models" / name) == layers);
    }
  }

  TEST_CASE("a config gives the attention of its layers, also beside weights of an unknown architecture") {
    const Folder folder;
    const auto of = [&](const std::string& config) { return attention_in(folder.write("config.json", config)); };
    CHECK(of(R"({"model_type": "deepseek_v3"})") == "61 x 128/1 576/512");
    CHECK(of(R"({"model_type": "falcon"})") == "32 x 71/1 64/64");
    CHECK(of(R"({"model_type": "gemma3_text", "sliding_window": 512})") ==
          "4 x 8/4 256/256, 22 x 8/4 256/256 window 512");
    CHECK(of(R"({"model_type": "qwen2", "sliding_window": 512, "use_sliding_window": false})") == "32 x 32/32 128/128");
    CHECK(of(R"({"model_type": "gpt_oss", "sliding_window": 128, "num_hidden_layers": 2,
                 "layer_types": ["sliding_attention", "full_attention"]})") ==
          "1 x 64/8 64/64, 1 x 64/8 64/64 window 128");
    CHECK(of(R"({"model_type": "llama", "layer_types": [1]})").empty());
    CHECK_HAS(notes_of(folder.path()), "attention, since in its config 'layer_types' must be a list of strings");

    folder.write("model.safetensors", safetensors_of({{"layers.0.fc.weight", {8, 8}}}));
    const std::string sizes = R"("num_hidden_layers": 8, "hidden_size": 256, "num_attention_heads": 4})";
    for (const auto& [fields, layers] :
         {std::pair(R"("layer_types": ["linear_attention", "conv", "full_attention"],)", "1 x 4/4 64/64"),
          {R"("full_attention_interval": 4, "head_dim": 32,)", "2 x 4/4 32/32"},
          {R"("architectures": ["DebertaForMaskedLM"],)", "8 x 4/4 64/64 uncached"}}) {
      folder.write("config.json", fmt::format(R"({{"model_type": "unheard-of", {} {})", fields, sizes));
      CHECK(attention_in(folder.path()) == layers);
    }
  }

  TEST_CASE("a GGUF gives the attention that llama.cpp runs") {
    const Folder folder;
    const auto of = [&](const char* architecture, const std::vector<int>& attending,
                        std::map<std::string, std::vector<int32_t>> numbers) {
      numbers.insert({{"block_count", {4}}, {"embedding_length", {512}}, {"attention.head_count", {8}}});
      return attention_in(folder.write("a.gguf", attending_gguf(architecture, attending, numbers)));
    };
    const std::vector all{0, 1, 2, 3};
    CHECK(of("gpt2", all, {}) == "4 x 8/8 64/64");
    CHECK(of("bert", all, {{"attention.causal", {0}}}) == "4 x 8/8 64/64 uncached");
    CHECK(of("qwen35", {1, 3}, {{"attention.head_count_kv", {2}}, {"nextn_predict_layers", {1}}}) == "1 x 8/2 64/64");
    CHECK(of("deci", all, {{"attention.head_count", {8, 0, 8, 4}}, {"attention.head_count_kv", {2, 0, 0, 1}}}) ==
          "1 x 4/1 128/128, 1 x 8/2 64/64");
    CHECK(of("deepseek2", all,
             {{"attention.head_count_kv", {1}},
              {"attention.key_length", {576}},
              {"attention.value_length", {512}},
              {"attention.key_length_mla", {192}}}) == "4 x 8/1 576/512");
    CHECK(of("phi3", all, {{"attention.sliding_window", {128}}}) == "4 x 8/8 64/64");
    CHECK(of("gpt-oss", all, {{"attention.sliding_window", {128}}}) == "2 x 8/8 64/64, 2 x 8/8 64/64 window 128");
    CHECK(of("new", all, {{"attention.sliding_window", {128}}, {"attention.sliding_window_pattern", {4}}}) ==
          "1 x 8/8 64/64, 3 x 8/8 64/64 window 128");
    CHECK(of("gemma4", all,
             {{"attention.sliding_window", {512}},
              {"attention.sliding_window_pattern", {1, 0, 1, 1}},
              {"attention.key_length_swa", {32}},
              {"attention.value_length_swa", {32}}}) == "3 x 8/8 32/32 window 512, 1 x 8/8 64/64");
  }

  TEST_CASE("attention is tuned on each rung up to the context, and the rungs share a layer's calls") {
    using Rungs = std::vector<int64_t>;
    const Folder folder;
    const auto with = [&](const std::string& field) {
      return folder.write("config.json", "{" + field + tiny_llama.substr(1));
    };
    CHECK(ladder_of(with(""), 1, 0, 4) == Rungs{256, 512, 1024, 2048, 4096, 8192});
    CHECK(ladder_of(with(""), 512, 12000, 4) == Rungs{512, 1024, 2048, 4096, 8192, 16384});
    CHECK(ladder_of(with(""), 8, 100, 4) == Rungs{256});
    CHECK(ladder_of(with(R"("max_position_embeddings": 1024,)"), 512, 0, 4) == Rungs{512, 1024});
    CHECK(ladder_of(with(R"("sliding_window": 1024,)"), 1, 100000, 4) == Rungs{256, 512, 1024});
    CHECK(ladder_of(folder.write("config.json", R"({"model_type": "bert"})"), 512, 0, 12) == Rungs{512});
    // The last rung stands for 6,145 keys and more, which is a quarter of the way.
    CHECK(workload_of(with(""), {.ops = {"attention"}, .batches = {1}}).jobs.back().count ==
          doctest::Approx(1).epsilon(0.01));
  }

  TEST_CASE("a model's attention problems are those that a cached plan looks up") {
    const Folder folder;
    const auto file = folder.write("config.json", tiny_llama);
    const Context context = context_per_isa().front();
    const auto jobs = workload_of(file, {.attributes = {{"cache", "q8_0"}, {"value_cache", "f16"}}}).jobs;
    for (const auto& [queries, sequences] : {std::pair(1, 1), {1, 8}, {64, 1}, {512, 1}}) {
      for (int64_t keys = 512; keys <= 8192; keys += 768) {
        const AttentionDescription description{queries, keys, 4, 2, 64, 64, sequences, "q8_0", "f16", "f32", "f16"};
        const Problem asked = AttentionPlan::cached(context, description).choice().problem;
        INFO(to_string(asked));
        CHECK(std::ranges::count(jobs, asked, &Job::problem) == 1);
      }
    }
  }

  TEST_CASE("attention that is not tuned, or a context that does nothing, is named") {
    const Folder folder;
    const auto notes = [&](const std::string& config, const Selection& selection) {
      return fmt::format("{}", fmt::join(workload_of(folder.write("config.json", config), selection).notes, "\n"));
    };
    CHECK(notes(tiny_llama, {.context = 4096}).empty());
    CHECK_HAS(notes(tiny_gpt2, {}), "left out: the attention of 1 layer, which tftune has no kernels for");
    CHECK_HAS(notes(R"({"model_type": "bert"})", {.context = 4096}), "no layer of the model is known to attend");
    CHECK_HAS(notes(R"({"model_type": "gpt2"})", {.context = 4096}), "longer than the 1024 tokens");
    CHECK_HAS(notes(tiny_llama, {.purpose = "training", .context = 4096}), "the selectors leave attention out");
    CHECK_REJECTS(notes(R"({"model_type": "phi3", "head_dim": 80})", {.attributes = {{"cache", "q8_0"}}}), "80");
  }

  TEST_CASE("every truncation of a header is refused, and so is a length past the limit") {
    const Folder folder;
    for (const auto& [name, whole] : {std::pair("cut.gguf", gguf_of({gguf_tensor("output.weight", {128, 9}, 41)})),
                                      std::pair("cut.safetensors", safetensors_of({{"fc.weight", {8, 8}}}))}) {
      CHECK(read_model(folder.write(name, whole)).linears.size() == 1);
      for (size_t length = 0; length < whole.size(); ++length) {
        const auto file = folder.write(name, whole.substr(0, length));
        CHECK_REJECTS(read_model(file), "truncated");
      }
    }
    CHECK_REJECTS(read_model(folder.write("big.safetensors", little_endian(UINT64_MAX) + "{}")),
                  "larger than the limit");
    CHECK_REJECTS(read_model(folder.write("big.gguf", "GGUF" + little_endian<uint32_t>(3) + little_endian(UINT64_MAX) +
                                                          little_endian<uint64_t>(0))),
                  "limit of 1000000 tensors");
    CHECK_REJECTS(read_model(folder.write("huge.gguf", gguf_of({gguf_tensor("a.weight", {INT64_MAX, 4}, 0)}))),
                  "too large");
    CHECK_REJECTS(
        read_model(folder.write("lfs.safetensors", "version https://example.invalid/spec/v1\noid sha256:00\n")),
        "Git LFS pointer");
  }
}

}  // namespace tftune::test
