// Loads a profile, runs Adam, a matrix product and an addition, and prints which entry each one used.
// Links tftune::runtime only.      usage: example-three-ops [PROFILE.json [gpu:N]]
#include <iostream>
#include <vector>

#include "tftune/adam.hpp"
#include "tftune/binary.hpp"
#include "tftune/error.hpp"
#include "tftune/gemm.hpp"

namespace {

/// One AdamW step on the 148 tensors of GPT-2.
void step_optimizer(const tftune::Context& context) {
  constexpr int64_t width = 768;
  std::vector<int64_t> sizes{50257 * width, 1024 * width, width, width};
  for (int block = 0; block < 12; ++block) {
    for (const int64_t size : {width, width, 3 * width * width, 3 * width, width * width, width, width, width,
                               4 * width * width, 4 * width, 4 * width * width, width}) {
      sizes.push_back(size);
    }
  }
  std::vector<std::vector<float>> parameters(sizes.size());
  std::vector<float> gradients(sizes.front(), 0.5F);
  tftune::AdamOptimizer optimizer(context);
  const int group = optimizer.add_group({.learning_rate = 0.1, .weight_decay = 0.1, .decoupled_decay = true});
  std::vector<tftune::AdamTensor> tensors;
  for (size_t index = 0; index < sizes.size(); ++index) {
    parameters[index].assign(sizes[index], 1);
    tensors.push_back(
        {optimizer.add_tensor(group, sizes[index]), parameters[index], std::span(gradients).first(sizes[index])});
  }
  optimizer.step(tensors);
  std::cout << to_string(optimizer.choice()) << "\n  result: " << parameters.back().back() << "\n";
}

/// Eight tokens through one of GPT-2's linear layers.
void multiply(const tftune::Context& context) {
  constexpr int64_t m = 8;
  constexpr int64_t n = 3072;
  constexpr int64_t k = 768;
  const tftune::PackedMatrix weights(context, std::vector<float>(n * k, 0.5F), n, k, tftune::MatrixForm::transposed);
  const tftune::GemmPlan plan(context, {.m = m, .n = n, .k = k, .b = tftune::MatrixForm::packed});
  const std::vector<float> x(m * k, 1);
  std::vector<float> y(m * n);
  plan.run(x, weights, y);
  std::cout << to_string(plan.choice()) << "\n  result: " << y.back() << "\n";
}

/// Adds two arrays of 64Mi floats, or of 64Ki on a software device.
void add_on_gpu(const tftune::Context& context, const std::string& device) {
  const tftune::Gpu gpu(context, device);
  const int64_t size = gpu.info().software ? 64 << 10 : 64 << 20;
  const tftune::GpuBinaryPlan plan(gpu, {.function = tftune::BinaryFunction::add, .a = {{size}}, .b = {{size}}});
  std::vector<float> values(size, 1.5F);
  const tftune::GpuBuffer input(gpu, size * 4);
  const tftune::GpuBuffer sum(gpu, size * 4);
  input.upload(values);
  tftune::GpuCommands commands(gpu);
  plan.record(commands, input, input, sum);
  commands.run();
  sum.download(values);
  std::cout << to_string(plan.choice()) << "\n  result: " << values.back() << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const tftune::Context context({.profile = argc > 1 ? argv[1] : "", .on_warning = [](const std::string& text) {
                                   std::cerr << "warning: " << text << "\n";
                                 }});
  std::cout << context.summary() << "\n";
  step_optimizer(context);
  multiply(context);
  try {
    add_on_gpu(context, argc > 2 ? argv[2] : "gpu");
  } catch (const tftune::Error& error) {
    if (error.kind() != tftune::ErrorKind::unavailable) throw;
    std::cout << "binary is skipped: " << error.what() << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
