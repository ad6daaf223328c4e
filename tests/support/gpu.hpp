// The device that GPU tests run on: Mesa's lavapipe under the validation layer, where any message fails the test.
// With TFTUNE_TEST_DEVICE=gpu (or gpu:N) it is that device, without the layer.
#pragma once

#include <vector>

#include "support/common.hpp"
#include "tftune/gpu.hpp"

namespace tftune::test {

/// Its context has no profile.
const Gpu& test_gpu();

bool under_validation();

/// As in "gpu:0".
std::string test_gpu_name();

/// Hears the validation layer.
void note_validation_message(const char* message);

/// What the validation layer has said since the last call.
std::vector<std::string> take_validation_messages();

/// A fixture for every test that uses a device.
struct Validated {
  Validated() { test_gpu(); }
  ~Validated();
};

template <class T>
GpuBuffer uploaded(const std::vector<T>& values, const Gpu& gpu = test_gpu()) {
  GpuBuffer buffer(gpu, values.size() * sizeof(T));
  buffer.upload(values);
  return buffer;
}

template <class T>
std::vector<T> downloaded(const GpuBuffer& buffer) {
  std::vector<T> values(buffer.bytes() / sizeof(T));
  buffer.download(values);
  return values;
}

/// Records with `record`, submits and waits.
void run_on_gpu(const std::function<void(GpuCommands&)>& record, const Gpu& gpu = test_gpu());

}  // namespace tftune::test

#define GPU_TEST_CASE(name) TEST_CASE_FIXTURE(tftune::test::Validated, name)
