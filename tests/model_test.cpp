// The jobs that a model's config or checkpoint gives.

#include <numeric>

#include "base/json.hpp"
#include "support/common.hpp"
#include "support/data.hpp"
#include "tune/workload/model.hpp"
#include "tune/workload/selection.hpp"

namespace tftune::test {
namespace {

/// Counts by "op n k".
using LayerCounts = std::map<std::string, int64_t>;

LayerCounts counts_of(const std::filesystem::path& model, int64_t batch, Selection selection = {}) {
  selection.model = model;
  selection.batches = {batch};
  LayerCounts counts;
  for (const Job& job : select_workload(devices_of(context_per_isa().front()), selection, Suite::tune).jobs) {
    const Problem& problem = job.problem;
    counts[fmt::format("{} {} {}", problem.op, dimension(problem, "n"),
                       dimension(problem, problem.op == "adam" ? "tensors" : "k"))] += job.count;
  }
  return counts;
}

template <class Number>
std::string little_endian(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_length(const std::string& text) { return little_endian<uint64_t>(text.size()) + text; }

std::string safetensors_of(const std::map<std::string, std::vector<int64_t>>& shapes) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [name, shape] : shapes)
    header[name] = {{"dtype", "BF16"}, {"shape", shape}, {"data_offsets", {0, 0}}};
  return with_length(dump(header) + "  ");
}

/// `shape` is innermost first, as in the file.
std::string gguf_tensor(const std::string& name, const std::vector<int64_t>& shape, uint32_t type) {
  std::string record = with_length(name) + little_endian<uint32_t>(shape.size());
  for (const int64_t extent : shape) record += little_endian(extent);
  return record + little_endian(type) + little_endian<uint64_t>(0);
}

std::string gguf_of(const std::vector<std::string>& tensors) {
  const std::string text = with_length("general.architecture") + little_endian<uint32_t>(8) + with_length("qwen3");
  const std::string list = with_length("tokens") + little_endian<uint32_t>(9) + little_endian<uint32_t>(8) +
                           little_endian<uint64_t>(2) + with_length("a") + with_length("bc");
  return std::accumulate(tensors.begin(), tensors.end(),
                         "GGUF" + little_endian<uint32_t>(3) + little_endian<uint64_t>(tensors.size()) +
                             little_endian<uint64_t>(2) + text + list);
}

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
      CHECK(counts_of(folder, 512, {.purpose = "inference"}) == expected);
      ++expected[key(item.value()["head"])];
      CHECK(counts_of(folder, 8, {.purpose = "inference"}) == expected);
    }
    // The published parameter counts.
    for (const auto& [name, parameters] : {std::pair<const char*, int64_t>("gpt2", 124439808),
                                           {"bert-base-uncased", 109482240},
                                           {"t5-small", 60506624},
                                           {"llama-3-8b", 8030261248},
                                           {"qwen3-0.6b", 596049920},
                                           {"phi-3-mini", 3821079552},
                                           {"mixtral-8x7b", 46702792704}}) {
      const Model model = read_model(test_data() / "models" / name);
      CHECK(std::accumulate(model.tensors.begin(), model.tensors.end(), int64_t{0}) == parameters);
    }
  }

  TEST_CASE("the head runs at small batches only, unless training; the optimizer unless for inference") {
    const Folder folder;
    folder.write("config.json", "\xEF\xBB\xBF" + tiny_gpt2 + "\r\n");
    CHECK(counts_of(folder.path(), 8) == tiny_gpt2_counts);
    CHECK(counts_of(folder.path(), 512, {.purpose = "training"}) == tiny_gpt2_counts);
    CHECK_FALSE(counts_of(folder.path(), 512).contains("gemm 1000 128"));
    CHECK_FALSE(counts_of(folder.path(), 8, {.purpose = "inference"}).contains("adam 327808 16"));
    CHECK(counts_of(folder.path(), 512, {.ops = {"gemm_q1"}}) ==
          LayerCounts{{"gemm_q1 384 128", 1}, {"gemm_q1 128 128", 1}, {"gemm_q1 512 128", 1}, {"gemm_q1 128 512", 1}});
  }

  TEST_CASE("a config that cannot be trusted is refused, never guessed at") {
    const Folder folder;
    const auto read = [&](const std::string& text) { return read_model(folder.write("config.json", text)); };
    CHECK_REJECTS(read_model(folder.path()), "holds no config.json");
    CHECK_REJECTS(read(R"({"model_type": "mamba", "hidden_size": 768})"), "'mamba' is not known");
    CHECK_REJECTS(read(R"({"hidden_size": 768})"), "no 'model_type'");
    CHECK_REJECTS(read(R"({"model_type": "llama", "hidden_size": 768})"), "'num_hidden_layers' is missing");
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
    CHECK(counts_of(folder.path(), 8) == tiny_gpt2_counts);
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

  TEST_CASE("Q1_0 tensors become gemm_q1 problems, without an optimizer; other quantised types are left out") {
    const Folder folder;
    folder.write("tiny-00001-of-00002.gguf", gguf_of({gguf_tensor("token_embd.weight", {256, 999}, 41),
                                                      gguf_tensor("blk.0.attn_norm.weight", {256}, 0),
                                                      gguf_tensor("blk.0.ffn_up.weight", {256, 640}, 41)}));
    folder.write("tiny-00002-of-00002.gguf", gguf_of({gguf_tensor("blk.0.ffn_gate_inp.weight", {256, 4}, 1),
                                                      gguf_tensor("blk.0.ffn_down_exps.weight", {128, 256, 4}, 41),
                                                      gguf_tensor("blk.0.attn_q.weight", {256, 256}, 2)}));
    CHECK(counts_of(folder.path(), 1) ==
          LayerCounts{{"gemm_q1 999 256", 1}, {"gemm_q1 640 256", 1}, {"gemm_q1 256 128", 4}, {"gemm 4 256", 1}});
    CHECK_HAS(read_model(folder.path()).notes.at(0), "left out");
    CHECK_REJECTS(counts_of(folder.path(), 1, {.purpose = "training"}), "quantised");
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
