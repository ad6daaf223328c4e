// Puts the plug-in at the front of ggml's extra buffer types, and answers ggml's calls. docs/reference/llama-cpp.md
// describes it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bindings/ggml/account.hpp"
#include "bindings/ggml/buffer.hpp"
#include "bindings/ggml/devices.hpp"
#include "bindings/ggml/explain.hpp"
#include "bindings/ggml/intake.hpp"
#include "bindings/ggml/shares.hpp"
#include "bindings/ggml/table.hpp"
#include "tftune/error.hpp"

namespace tftune::ggml {
namespace {

constexpr uintptr_t first_page_bytes = 4096;

class Plugin final : public ExtraBufferType, public OpHandler {
 public:
  Plugin(const Host& host, bool explains, Refuse refuse)
      : host_(host), explains_(explains), account_(host_, context_, refuse) {
    filter_devices(
        host_, [this](const Tensor& op) { return keeps_from_repacking(op); },
        [this](const Tensor& op) { return multiplies_weights(op) && row_of(op) != nullptr; });
    choose_rows(context_.cpu());
    if (explains) print_shares_at_exit();
    std::vector<Words>& types = host_.extra_buffer_types();
    types.insert(types.begin(), type_);
  }

  /// Once a weight is ours, every op can have it.
  bool supports(void* /*device*/, const Tensor& op) override {
    const auto is_offered = [&](const Tensor* source) { return type_on_trial(source) == type_; };
    return is_offered(op.sources[0]) ? intake_.claim(op, type_) == Intake::Claim::packed
                                     : std::ranges::none_of(op.sources, is_offered);
  }

  OpHandler* handler(const Tensor& /*op*/) override { return this; }

  bool prepare(int threads, const Tensor& op, size_t& scratch_bytes) override {
    count_weights(op);
    if (!Intake::is_racing()) hosts_threads_ = threads;
    // ggml skips an empty op, such as the last layer's in a micro-batch that has no outputs. It needs no weights.
    if (std::ranges::count(op.extents, 0) > 0) return false;
    const OpRow* const row = row_of(op);
    for (const Tensor* source : std::span(op.sources).subspan(row != nullptr && row->has_weights ? 1 : 0)) {
      Weight* const weight = source != nullptr ? weight_of(*source) : nullptr;
      if (weight != nullptr && weight->make_readable() && !unpacked_any_.exchange(true)) {
        say(fmt::format("ggml runs {} on {} itself; such tensors take twice the memory", host_.op_name(op.op),
                        source->name));
      }
    }
    if (Weight* const output = weight_of(op); output != nullptr && !host_.is_view(op)) output->make_writable();
    if (row != nullptr) scratch_bytes = row->scratch_bytes(host_, context_, op, threads);
    return row != nullptr;
  }

  bool compute(const ComputeThread& thread, Tensor& op) override {
    const OpRow* const row = row_of(op);
    const bool is_hosts = !Intake::is_racing();
    if (thread.index == 0 && is_hosts) account_.report(hosts_threads_);
    if (explains_ && is_hosts) start_timing(host_, thread, op, row != nullptr);
    if (row == nullptr) return false;
    const auto barrier = [&] { host_.barrier(thread.pool); };
    try {
      row->run(host_, context_, op, {thread.index, thread.count, {thread.scratch, thread.scratch_bytes}, barrier});
      if (explains_) barrier();  // The first thread holds the clock, and may finish before the others.
    } catch (const Error& error) {
      // A bad argument, such as a route to no expert. All threads get here, and ggml's own code would abort.
      if (thread.index != 0) return true;
      say(fmt::format("{} is NaN: {}", op.name, error.what()));
      std::fill_n(reinterpret_cast<float*>(op.data), host_.bytes(&op) / sizeof(float), NAN);
    }
    return true;
  }

 private:
  /// A loader tries each weight in an empty buffer that has no use yet. Null for any other tensor.
  void* type_on_trial(const Tensor* source) const {
    const bool is_on_trial = source != nullptr && source->buffer != nullptr && source->data == nullptr &&
                             host_.buffer_usage(source->buffer) == unset_usage;
    return is_on_trial ? host_.type_of(source->buffer) : nullptr;
  }

  /// Weights that the plug-in serves in place must not go to a buffer in which ggml would copy them.
  bool keeps_from_repacking(const Tensor& op) {
    count_weights(op);
    void* const type = type_on_trial(op.sources[0]);
    return type != nullptr && type != type_ && std::ranges::count(host_.extra_buffer_types(), type) > 0 &&
           intake_.claim(op, type_) != Intake::Claim::none;
  }

  /// And not a cache or activations. While llama.cpp only works out a model's size, its weights have no data.
  bool multiplies_weights(const Tensor& op) const {
    const Tensor* const w = op.sources[0];
    if (w == nullptr || w->data == nullptr || buffer_of(*w) == nullptr) return false;
    return (weight_of(*w) != nullptr || host_.buffer_usage(buffer_of(*w)) == weights_usage) &&
           op_has_weights(host_, op);
  }

  void count_weights(const Tensor& op) {
    if (Intake::is_racing() || !multiplies_weights(op) || std::ranges::count(op.extents, 0) > 0) return;
    // While Ollama only works out a model's size, its buffers start in the first page.
    Words buffer = buffer_of(*op.sources[0]);
    if (host_.is_on_gpu(buffer) || reinterpret_cast<uintptr_t>(host_.base_of(buffer)) < first_page_bytes) return;
    account_.note(op, [&]() -> Account::Verdict {
      const Tensor& w = *op.sources[0];
      if (row_of(op) != nullptr) return *describe_weights(host_, w, packed_weights_of(w) == nullptr);
      return weight_of(w) != nullptr ? "small or batched tensors" : intake_.objection_in_place(op);
    });
  }

  const OpRow* row_of(const Tensor& op) {
    const bool takes = multiplies_weights(op) &&
                       (packed_weights_of(*op.sources[0]) != nullptr || intake_.objection_in_place(op) == nullptr);
    return row_for(host_, op, takes);
  }

  const Host host_;
  const bool explains_;
  const Context context_{{.on_warning = say}};
  Intake intake_{host_, context_};
  Account account_;
  Words type_ = make_buffer_type(
      host_, context_, *this, [this] { return intake_.host_locks(); }, [this] { intake_.note_packed(); });
  std::atomic<bool> unpacked_any_ = false;
  /// A graph may run on fewer. Beside a GPU, the first only looks up tokens, on one thread.
  std::atomic<int> hosts_threads_ = 0;
};

}  // namespace
}  // namespace tftune::ggml

/// The hook calls this once, with the CPU back end's registration. Returns why the plug-in steps aside, or else null.
extern "C" [[gnu::visibility("default")]] const char* tftune_ggml_attach(void* cpu_backend,
                                                                         tftune::ggml::FindAnywhere find_anywhere,
                                                                         bool explains, tftune::ggml::Refuse refuse) {
  using namespace tftune::ggml;
  try {
    const Host host(static_cast<Words>(cpu_backend), find_anywhere);
    new Plugin(host, explains, refuse);  // ggml's list owns it, and may use it until the process ends.
    return nullptr;
  } catch (const std::exception& error) {
    return strdup(error.what());
  }
}
