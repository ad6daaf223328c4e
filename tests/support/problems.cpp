#include "support/problems.hpp"

#include "base/fail.hpp"
#include "ops/adam/arrays.hpp"
#include "ops/indexing/problem.hpp"
#include "ops/product/tune/space.hpp"
#include "tune/layout/layer_kernels.hpp"

namespace tftune::test {
namespace {

std::vector<Problem> adam_problems(const std::string& device) {
  std::vector<Problem> problems;
  for (const AdamPrecision precision : {AdamPrecision::mixed_bf16, AdamPrecision::mixed_f16, AdamPrecision::bf16})
    problems.push_back(adam_problem(9001, 3, precision));
  if (device == "gpu") {
    problems.insert(problems.end(), {{.shape = {{"n", {9001}}}}, {.shape = {{"n", {200011}}, {"tensors", {37}}}}});
    return problems;
  }
  for (const int64_t n : {1, 15, 16, 17, 63, 65, 1000, 9001}) {
    for (const char* state : {"caller", "owned"}) {
      problems.push_back({.shape = {{"n", {n}}}, .attributes = {{"state", state}}});
    }
  }
  problems.push_back({.shape = {{"n", {7}}, {"tensors", {7}}}});
  problems.push_back({.shape = {{"n", {20011}}, {"tensors", {37}}}});
  return problems;
}

std::vector<Problem> gemm_problems() {
  std::vector<Problem> problems;
  for (const char* b : {"plain", "transposed", "packed"}) {
    for (const auto& [m, n, k] : {std::array{1, 1, 1}, {1, 131, 37}, {5, 17, 130}, {31, 67, 19}}) {
      problems.push_back(product_problem({.attributes = {{"a", m == 5 ? "transposed" : "plain"}, {"b", b}}}, m, n, k));
    }
    problems.back().shape["batch"] = {2};
  }
  return problems;
}

std::vector<Problem> matmul_problems() {
  const auto problem = [](const char* weights, const char* dtype, int64_t m, int64_t n, int64_t k) {
    return product_problem({.dtype = dtype, .attributes = {{"weights", weights}}}, m, n, k);
  };
  std::vector<Problem> problems{problem("q4_k", "f32", 1, 161, 512), problem("bf16", "bf16", 19, 35, 77),
                                problem("q8_0", "f32", 17, 47, 96),  problem("q1_0", "f32", 2, 65, 256),
                                problem("q1_0", "f32", 1, 705, 384), problem("q1_0", "f32", 19, 67, 256),
                                problem("mxfp4", "f32", 3, 33, 64)};
  problems.back().shape["batch"] = {3};
  return problems;
}

std::vector<Problem> attention_problems() {
  std::vector<Problem> problems{attention_of_sizes(1, 1, 1, 1, 8),    attention_of_sizes(1, 203, 6, 3, 32),
                                attention_of_sizes(3, 67, 5, 1, 64),  attention_of_sizes(35, 99, 4, 2, 32),
                                attention_of_sizes(67, 67, 1, 1, 24), attention_of_sizes(19, 13, 2, 2, 16)};
  problems[1].attributes = {{"cache", "q8_0"}};
  problems[2].attributes = {{"cache", "q4_0"}, {"value_cache", "f32"}};
  problems[2].shape.insert({{"value_head", {48}}, {"sequences", {2}}});
  problems[3].attributes = {{"cache", "bf16"}, {"value_cache", "q8_0"}};
  return problems;
}

std::vector<Problem> binary_problems(const std::string& device) {
  const auto problem = [](const char* dtype, const char* function, std::vector<int64_t> dims, const char* a,
                          const char* b) {
    return Problem{.dtype = dtype, .shape = {{"dims", dims}}, .attributes = {{"fn", function}, {"a", a}, {"b", b}}};
  };
  std::vector<Problem> problems{problem("f32", "add", {4099}, "contiguous", "contiguous"),
                                problem("i32", "sub", {37, 68}, "column", "row"),
                                problem("f32", "mul", {2, 68, 132}, "contiguous", "transposed"),
                                problem("f64", "div", {33, 35}, "transposed", "transposed")};
  // More problems on the CPU only: on a GPU, every config has to compile a pipeline.
  if (device == "cpu") {
    problems.insert(
        problems.end(),
        {problem("u32", "pow", {1}, "contiguous", "contiguous"), problem("i64", "prelu", {9001}, "strided", "scalar"),
         problem("u64", "min", {301, 3}, "row", "transposed"), problem("f64", "max", {3, 1001}, "scalar", "column")});
  }
  return problems;
}

std::vector<Problem> permute_problems(const std::string& device) {
  std::vector<Problem> problems{
      {.shape = {{"dims", {2, 3, 12, 35}}}, .attributes = {{"perm", "NCHW:NHWC"}}},
      {.dtype = "u8", .shape = {{"dims", {68, 136}}}},
      {.dtype = "bf16", .shape = {{"dims", {3, 5, 7, 16}}}, .attributes = {{"perm", "0213"}}}};
  // More problems on the CPU only: on a GPU, every config has to compile a pipeline.
  if (device == "cpu") problems.push_back({.dtype = "f64", .shape = {{"dims", {3, 75, 67}}}});
  return problems;
}

std::vector<Problem> indexing_problems(const std::string& op) {
  struct Case {
    const char* dtype;
    int64_t rows, width, indices;
    const char* window;
    const char* combiner;
  };
  const bool lookup = op == "gather" || op == "scatter";
  std::vector<Problem> problems;
  for (const auto& [dtype, rows, width, indices, window, combiner] :
       {Case{"f32", 37, 53, 41, "contiguous", "add"}, Case{"i64", 300, 1, 1500, "contiguous", "replace"},
        Case{"f64", 19, 35, 23, "strided", "mul"}, Case{"i32", 1, 2101, 3, "contiguous", "min"},
        Case{"u32", 5, 3, 1, "strided", "max"}}) {
    Problem problem{
        .dtype = dtype, .shape = {{"rows", {rows}}, {"width", {width}}}, .attributes = {{"window", window}}};
    if (lookup) problem.shape["indices"] = {indices};
    if (lookup) problem.attributes["distribution"] = distribution_names()[problems.size() % 2];
    if (op == "scatter") problem.attributes["combiner"] = combiner;
    problems.push_back(problem);
  }
  return problems;
}

std::vector<Problem> layout_problems() {
  using enum LayerKind;
  const std::vector<LayerDescription> layers{{.dims = {2, 3, 9, 11}, .outputs = 16, .kernel = 3, .stride = 2},
                                             {.dims = {3, 16, 7, 6}, .outputs = 32, .kernel = 3, .padded = false},
                                             {.dims = {2, 16, 6, 5}, .kernel = 3, .groups = 16},
                                             {.dims = {2, 21, 5, 5}, .outputs = 1},
                                             {.op = pooling, .dims = {2, 16, 9, 7}, .kernel = 3, .stride = 2},
                                             {.op = pooling, .dims = {2, 5, 6, 8}, .kernel = 3, .function = "mean"},
                                             {.op = batch_norm, .dims = {3, 32, 5, 7}},
                                             {.op = layer_norm, .dims = {3, 5, 37}},
                                             {.op = attention, .dims = {3, 11, 21}, .heads = 3},
                                             {.op = matmul, .dims = {3, 7, 19}, .outputs = 13, .transpose_b = true},
                                             {.op = matmul, .dims = {3, 7, 19}, .outputs = 5, .transpose_a = true},
                                             {.op = elementwise, .dims = {2, 32, 3, 5}},
                                             {.op = elementwise, .dims = {2, 32, 3, 5}, .function = "bias"},
                                             {.op = elementwise, .dims = {2, 32, 3, 5}, .function = "add"},
                                             {.op = elementwise, .dims = {3, 4, 9}, .function = "bias"},
                                             {.op = elementwise, .dims = {3, 4, 9}, .function = "gelu"}};
  std::vector<Problem> problems(layers.size());
  std::ranges::transform(layers, problems.begin(), layer_problem);
  // Without oneDNN, some layers have no kernel.
  std::erase_if(problems, [machine = Machine{detect_cpu()}](Problem problem) {
    problem.threads = 1;
    problem = layout_op().canonical(problem);
    return why_no_kernel(layer_of(problem), text_knob(layout_op().default_config(machine, problem), "layout"));
  });
  return problems;
}

}  // namespace

Problem delta_net_of_sizes(int64_t tokens, int64_t heads, int64_t key_heads, int64_t head) {
  return {.op = "delta_net",
          .shape = {{"tokens", {tokens}}, {"heads", {heads}}, {"key_heads", {key_heads}}, {"head", {head}}}};
}

Problem attention_of_sizes(int64_t queries, int64_t keys, int64_t heads, int64_t kv_heads, int64_t head) {
  return {
      .op = "attention",
      .shape = {
          {"queries", {queries}}, {"keys", {keys}}, {"heads", {heads}}, {"kv_heads", {kv_heads}}, {"head", {head}}}};
}

std::vector<Problem> small_problems(const std::string& op, const std::string& device) {
  if (op == "adam") return adam_problems(device);
  if (op == "gemm") return gemm_problems();
  if (op == "matmul") return matmul_problems();
  if (op == "attention") return attention_problems();
  if (op == "delta_net") return {delta_net_of_sizes(1, 1, 1, 32), delta_net_of_sizes(7, 6, 3, 96)};
  if (op == "binary") return binary_problems(device);
  if (op == "permute") return permute_problems(device);
  if (op == "layout") return layout_problems();
  if (op == "gather" || op == "scatter" || op.starts_with("dynamic_")) return indexing_problems(op);
  reject("the op {} has no problems in tests/support/problems.cpp", op);
}

}  // namespace tftune::test
