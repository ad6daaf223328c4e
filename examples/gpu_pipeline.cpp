// Adds a bias to a batch of images, applies PReLU and converts to channels-last, in one submission on a GPU.
// Usage: example-gpu-pipeline [DEVICE], where DEVICE is "gpu" (the default) or "gpu:N".
#include <cstdio>
#include <vector>

#include "tftune/binary.hpp"
#include "tftune/error.hpp"
#include "tftune/permute.hpp"

int main(int argc, char** argv) try {
  using namespace tftune;
  const Gpu gpu(Context(), argc > 1 ? argv[1] : "gpu");

  // Plans are made once: they look up their configs and compile their pipelines.
  const TensorLayout images{{8, 3, 224, 224}};
  const GpuBinaryPlan add_bias(gpu, {.function = BinaryFunction::add, .a = images, .b = {{3, 1, 1}}});
  const GpuBinaryPlan activate(gpu, {.function = BinaryFunction::prelu, .a = images, .b = {}});
  const GpuPermutePlan to_channels_last(gpu, {.in = images, .axes = {0, 2, 3, 1}});

  std::vector<float> pixels(8 * 3 * 224 * 224, 1);
  const GpuBuffer x(gpu, pixels.size() * sizeof(float));
  const GpuBuffer y(gpu, x.bytes());
  const GpuBuffer weights(gpu, 4 * sizeof(float));
  x.upload(pixels);
  weights.upload(std::vector<float>{-3, 0, 1, 0.25});

  GpuCommands commands(gpu);
  add_bias.record(commands, x, weights.slice(0, 12), x);
  activate.record(commands, x, weights.slice(12, 4), x);
  to_channels_last.record(commands, x, y);
  commands.run();
  y.download(pixels);

  for (const Choice& choice : {add_bias.choice(), activate.choice(), to_channels_last.choice()}) {
    std::printf("%s\n", to_string(choice).c_str());
  }
  std::printf("The first pixel is (%g, %g, %g), after %.1f us on %s\n", pixels[0], pixels[1], pixels[2],
              commands.device_nanoseconds().value_or(0) / 1e3, gpu.info().name.c_str());
} catch (const tftune::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
