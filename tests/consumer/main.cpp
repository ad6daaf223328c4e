// Multiplies two matrices with the installed or fetched library, and prints the result and where its config came from.
#include <iostream>
#include <tftune/error.hpp>
#include <tftune/gemm.hpp>
#include <vector>

int main() {
  const tftune::Context context({.threads = 1});
  const tftune::GemmPlan plan(context, {.m = 24, .n = 96, .k = 64});
  const std::vector<float> ones(96UL * 64, 1);
  std::vector<float> product(24UL * 96);
  plan.run(ones, ones, product);
  std::cout << product.back() << " " << to_string(plan.choice().source) << "\n";
  try {
    plan.run({}, ones, product);
  } catch (const tftune::Error&) {
    return 0;
  }
  return 1;
}
