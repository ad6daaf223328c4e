// tftune.h: GPUs.
#include "boundary.hpp"

// NOLINTBEGIN(readability-identifier-naming): C's names
struct tftune_buffer {
  tftune::GpuBuffer buffer;
};
struct tftune_commands {
  tftune::GpuCommands commands;
};
// NOLINTEND(readability-identifier-naming)

namespace tftune::c {
namespace {

const GpuBuffer& buffer_of(const tftune_buffer* buffer) { return required(buffer, "a buffer").buffer; }
GpuCommands& commands_of(tftune_commands* commands) { return required(commands, "commands").commands; }
GpuBuffer buffer_if_given(const tftune_buffer* buffer) { return buffer != nullptr ? buffer->buffer : GpuBuffer(); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

tftune_status tftune_gpu_create(const tftune_context* context, const char* device, tftune_gpu** gpu) {
  return created(gpu, [&] { return Gpu(context_of(context), &required(device, "device")); });
}

void tftune_gpu_destroy(tftune_gpu* gpu) { delete gpu; }

tftune_status tftune_buffer_create(const tftune_gpu* gpu, int64_t bytes, tftune_buffer** buffer) {
  return created(buffer, [&] { return GpuBuffer(gpu_of(gpu), bytes); });
}

tftune_status tftune_buffer_create_slice(const tftune_buffer* whole, int64_t offset, int64_t bytes,
                                         tftune_buffer** buffer) {
  return created(buffer, [&] { return buffer_of(whole).slice(offset, bytes); });
}

void tftune_buffer_destroy(tftune_buffer* buffer) { delete buffer; }

tftune_status tftune_buffer_upload(const tftune_buffer* buffer, tftune_const_bytes from) {
  return guarded([&] { buffer_of(buffer).upload(span_of(from)); });
}

tftune_status tftune_buffer_download(const tftune_buffer* buffer, tftune_bytes to) {
  return guarded([&] { buffer_of(buffer).download(span_of(to)); });
}

tftune_status tftune_commands_create(const tftune_gpu* gpu, tftune_commands** commands) {
  return created(commands, [&] { return GpuCommands(gpu_of(gpu)); });
}

void tftune_commands_destroy(tftune_commands* commands) { delete commands; }

tftune_status tftune_commands_copy(tftune_commands* commands, const tftune_buffer* from, const tftune_buffer* to) {
  return guarded([&] { commands_of(commands).copy(buffer_of(from), buffer_of(to)); });
}

tftune_status tftune_commands_fill(tftune_commands* commands, const tftune_buffer* buffer, uint32_t word) {
  return guarded([&] { commands_of(commands).fill(buffer_of(buffer), word); });
}

tftune_status tftune_commands_submit(tftune_commands* commands) {
  return guarded([&] { commands_of(commands).submit(); });
}

tftune_status tftune_commands_wait(tftune_commands* commands) {
  return guarded([&] { commands_of(commands).wait(); });
}

tftune_status tftune_commands_reset(tftune_commands* commands) {
  return guarded([&] { commands_of(commands).reset(); });
}

tftune_status tftune_gpu_binary_create(const tftune_gpu* gpu, const tftune_binary* binary,
                                       const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    return GpuBinaryPlan(gpu_of(gpu), description_of(required(binary, "binary")), options_of(options));
  });
}

tftune_status tftune_gpu_permute_create(const tftune_gpu* gpu, const tftune_permute* permute,
                                        const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    return GpuPermutePlan(gpu_of(gpu), description_of(required(permute, "permute")), options_of(options));
  });
}

tftune_status tftune_gpu_adam_create_typed(const tftune_gpu* gpu, const tftune_gpu_adam_typed_tensor* tensors,
                                           size_t count, const char* precision, const tftune_plan_options* options,
                                           tftune_plan** plan) {
  return created(plan, [&] {
    std::vector<GpuAdamTensor> list;
    for (const auto& [parameters, gradients, m, v, max_v, copy] : span_of(tensors, count)) {
      list.push_back({buffer_of(parameters), buffer_of(gradients), buffer_of(m), buffer_of(v), buffer_if_given(max_v),
                      buffer_if_given(copy)});
    }
    return GpuAdamPlan(gpu_of(gpu), list, options_of(options), precision_of(precision));
  });
}

tftune_status tftune_gpu_binary_record(const tftune_plan* plan, tftune_commands* commands, const tftune_buffer* a,
                                       const tftune_buffer* b, const tftune_buffer* out) {
  return guarded([&] {
    plan_of<GpuBinaryPlan>(plan, "tftune_gpu_binary_create")
        .record(commands_of(commands), buffer_of(a), buffer_of(b), buffer_of(out));
  });
}

tftune_status tftune_gpu_permute_record(const tftune_plan* plan, tftune_commands* commands, const tftune_buffer* in,
                                        const tftune_buffer* out) {
  return guarded([&] {
    plan_of<GpuPermutePlan>(plan, "tftune_gpu_permute_create")
        .record(commands_of(commands), buffer_of(in), buffer_of(out));
  });
}

tftune_status tftune_gpu_adam_record_with(const tftune_plan* plan, tftune_commands* commands,
                                          const tftune_adam_settings* settings, int64_t step,
                                          const tftune_adam_step_options* options, const tftune_buffer* gradient_norm) {
  return guarded([&] {
    plan_of<GpuAdamPlan>(plan, "tftune_gpu_adam_create_typed")
        .record(commands_of(commands), settings_of(settings), step, step_options_of(options),
                buffer_if_given(gradient_norm));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
