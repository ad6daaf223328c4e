// What every function of tftune.h shares: the handles, the checks of pointers, and the turning of errors into statuses.
#pragma once

#include <variant>

#include "tftune/adam.hpp"
#include "tftune/attention.hpp"
#include "tftune/binary.hpp"
#include "tftune/error.hpp"
#include "tftune/gemm.hpp"
#include "tftune/indexing.hpp"
#include "tftune/matmul.hpp"
#include "tftune/permute.hpp"
#include "tftune/tftune.h"

// NOLINTBEGIN(readability-identifier-naming): C's names
struct tftune_context {
  tftune::Context context;
};
struct tftune_gpu {
  tftune::Gpu gpu;
};
struct tftune_plan {
  std::variant<tftune::GemmPlan, tftune::MatmulPlan, tftune::AttentionPlan, tftune::AdamPlan, tftune::BinaryPlan,
               tftune::PermutePlan, tftune::GatherPlan, tftune::ScatterPlan, tftune::DynamicSlicePlan,
               tftune::DynamicUpdateSlicePlan, tftune::GpuBinaryPlan, tftune::GpuPermutePlan, tftune::GpuAdamPlan>
      plan;
};
// NOLINTEND(readability-identifier-naming)

namespace tftune::c {

[[noreturn]] inline void reject(const std::string& message) { throw Error(ErrorKind::invalid_input, message); }

/// Keeps the message of the exception that is being handled for tftune_last_error().
tftune_status status_of_current_exception() noexcept;

template <class Body>
tftune_status guarded(const Body& body) noexcept {
  try {
    body();
    return TFTUNE_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject(std::string(name) + " must not be NULL");
  return *pointer;
}

/// `make` returns what the handle holds.
template <class Handle, class Make>
tftune_status created(Handle** handle, const Make& make) {
  return guarded([&] {
    required(handle, "the place for the new handle") = nullptr;
    *handle = new Handle{make()};
  });
}

template <class T>
std::span<T> span_of(T* values, size_t count) {
  if (values == nullptr && count != 0) reject("an array of " + std::to_string(count) + " elements must not be NULL");
  return {values, count};
}

inline std::span<float> span_of(tftune_floats array) { return span_of(array.values, array.count); }
inline std::span<const float> span_of(tftune_const_floats array) { return span_of(array.values, array.count); }
inline std::span<std::byte> span_of(tftune_bytes array) {
  return span_of(static_cast<std::byte*>(array.values), array.count);
}
inline std::span<const std::byte> span_of(tftune_const_bytes array) {
  return span_of(static_cast<const std::byte*>(array.values), array.count);
}

inline const Context& context_of(const tftune_context* context) { return required(context, "context").context; }
inline const Gpu& gpu_of(const tftune_gpu* gpu) { return required(gpu, "gpu").gpu; }

/// `maker` names the function that makes such a plan.
template <class Plan>
const Plan& plan_of(const tftune_plan* plan, const char* maker) {
  const Plan* held = std::get_if<Plan>(&required(plan, "plan").plan);
  if (held == nullptr) reject(std::string("this call takes a plan from ") + maker);
  return *held;
}

std::vector<int64_t> vector_of(tftune_integers integers);
PlanOptions options_of(const tftune_plan_options* options);
LentThread thread_of(const tftune_lent_thread* thread);
AdamSettings settings_of(const tftune_adam_settings* settings);
AdamStepOptions step_options_of(const tftune_adam_step_options* options);
inline AdamPrecision precision_of(const char* name) { return parse_adam_precision(name != nullptr ? name : "f32"); }
BinaryDescription description_of(const tftune_binary& binary);
PermuteDescription description_of(const tftune_permute& permute);

}  // namespace tftune::c
