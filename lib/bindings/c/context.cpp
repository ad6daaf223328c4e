// tftune.h: errors, contexts and choices.
#include <cstdio>

#include "boundary.hpp"
#include "tftune/user_kernel.hpp"

struct tftune_choice {  // NOLINT(readability-identifier-naming): C's name
  tftune::Choice choice;
  std::string source = to_string(choice.source);
  std::string description = to_string(choice);
};

namespace tftune::c {
namespace {

/// Of a fixed size, so that a lack of memory can be reported too.
thread_local char last_error[2048];

tftune_status noted(tftune_status status, const char* message) {
  std::snprintf(last_error, sizeof(last_error), "%s", message);
  return status;
}

tftune_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_input: return TFTUNE_INVALID_INPUT;
    case ErrorKind::out_of_memory: return TFTUNE_OUT_OF_MEMORY;
    case ErrorKind::unavailable: return TFTUNE_UNAVAILABLE;
    case ErrorKind::device_lost: return TFTUNE_DEVICE_LOST;
    case ErrorKind::system: break;
  }
  return TFTUNE_SYSTEM;
}

template <class Value>
const Value* knob_in(const tftune_choice* choice, const char* knob) {
  if (choice == nullptr || knob == nullptr) return nullptr;
  for (const auto& [name, value] : choice->choice.config) {
    if (name == knob) return std::get_if<Value>(&value);
  }
  return nullptr;
}

}  // namespace

tftune_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return noted(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return noted(TFTUNE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return noted(TFTUNE_SYSTEM, error.what());
  } catch (...) {
    return noted(TFTUNE_SYSTEM, "a callback threw an exception");
  }
}

std::vector<int64_t> vector_of(tftune_integers integers) {
  const auto values = span_of(integers.values, integers.count);
  return {values.begin(), values.end()};
}

PlanOptions options_of(const tftune_plan_options* options) {
  if (options == nullptr) return {};
  PlanOptions result{.threads = options->threads};
  for (const auto& [name, integer, text] : span_of(options->knobs, options->knob_count)) {
    auto& value = result.config[&required(name, "a knob's name")] = integer;
    if (text != nullptr) value = text;
  }
  return result;
}

LentThread thread_of(const tftune_lent_thread* thread) {
  if (thread == nullptr) return own_threads;
  LentThread lent{thread->index, thread->count, span_of(thread->scratch)};
  if (thread->barrier != nullptr) lent.barrier = [thread] { thread->barrier(thread->barrier_data); };
  return lent;
}

#pragma GCC visibility push(default)
extern "C" {

const char* tftune_last_error() { return last_error; }

const char* tftune_version() { return version(); }

tftune_status tftune_context_create(const tftune_context_options* options, tftune_context** context) {
  return created(context, [&] {
    const tftune_context_options given = options != nullptr ? *options : tftune_context_options{};
    ContextOptions all{.use_profile = !given.ignore_profile, .strict = given.strict, .threads = given.threads};
    if (given.profile != nullptr) all.profile = given.profile;
    if (given.profile_text != nullptr) all.profile_text = given.profile_text;
    if (given.on_warning != nullptr) {
      all.on_warning = [given](const std::string& message) { given.on_warning(message.c_str(), given.warning_data); };
    }
    return Context(all);
  });
}

void tftune_context_destroy(tftune_context* context) { delete context; }

tftune_status tftune_context_load_profile(tftune_context* context, const char* file) {
  return guarded([&] {
    if (!context_of(context).load_profile(&required(file, "file")))
      reject(std::string("cannot read the profile ") + file);
  });
}

tftune_status tftune_look_up(const tftune_context* context, const tftune_kernel_query* query, tftune_choice** choice) {
  return created(choice, [&] {
    const auto& [name, dimensions, count, device, revision] = required(query, "query");
    Shape shape;
    for (const tftune_dimension& dimension : span_of(dimensions, count)) {
      shape[&required(dimension.name, "a dimension's name")] = vector_of(dimension.extents);
    }
    const UserKernel kernel{.name = &required(name, "the kernel's name"), .revision = revision};
    return look_up(context_of(context), kernel, shape, device != nullptr ? device : "cpu");
  });
}

tftune_status tftune_plan_choice(const tftune_plan* plan, tftune_choice** choice) {
  return created(
      choice, [&] { return std::visit([](const auto& held) { return held.choice(); }, required(plan, "plan").plan); });
}

void tftune_choice_destroy(tftune_choice* choice) { delete choice; }

const char* tftune_choice_source(const tftune_choice* choice) {
  return choice != nullptr ? choice->source.c_str() : "";
}

const char* tftune_choice_description(const tftune_choice* choice) {
  return choice != nullptr ? choice->description.c_str() : "";
}

int64_t tftune_choice_integer(const tftune_choice* choice, const char* knob, int64_t fallback) {
  const auto* value = knob_in<int64_t>(choice, knob);
  return value != nullptr ? *value : fallback;
}

const char* tftune_choice_text(const tftune_choice* choice, const char* knob, const char* fallback) {
  const auto* value = knob_in<std::string>(choice, knob);
  return value != nullptr ? value->c_str() : fallback;
}

void tftune_plan_destroy(tftune_plan* plan) { delete plan; }

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
