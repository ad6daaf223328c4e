// Puts the plug-in at the front of ggml's extra buffer types, and answers ggml's calls. docs/reference/llama-cpp.md
// describes it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bindings/ggml/buffer.hpp"
#include "bindings/ggml/explain.hpp"
#include "bindings/ggml/intake.hpp"
#include "bindings/ggml/shares.hpp"
#include "bindings/ggml/table.hpp"
#include "tftune/error.hpp"

namespace tftune::ggml {
namespace {

class Plugin final : public ExtraBufferType, public OpHandler {
 public:
  Plugin(const Host& host, bool explains) : host_(host), explains_(explains) {
    choose_rows(context_.cpu());
    if (explains) print_shares_at_exit();
    std::vector<Words>& types = host_.extra_buffer_types();
    types.insert(types.begin(), type_);
  }

  /// A loader tries each weight in an empty buffer that has no use yet. Once a weight is ours, every op can have it.
  bool supports(void* /*device*/, const Tensor& op) override {
    const auto is_on_trial = [&](const Tensor* source) {
      return source != nullptr && source->buffer != nullptr && host_.type_of(source->buffer) == type_ &&
             source->data == nullptr && host_.buffer_usage(source->buffer) == 0;
    };
    const Untimed races;
    return is_on_trial(op.sources[0]) ? intake_.takes(op, type_) : std::ranges::none_of(op.sources, is_on_trial);
  }

  OpHandler* handler(const Tensor& /*op*/) override { return this; }

  bool prepare(int threads, const Tensor& op, size_t& scratch_bytes) override {
    intake_.report(threads);
    // ggml skips an empty op, such as the last layer's in a micro-batch that has no outputs. It needs no weights.
    if (std::ranges::count(op.extents, 0) > 0) return false;
    const OpRow* const row = row_of(op);
    for (const Tensor* source : std::span(op.sources).subspan(row != nullptr && row->packs ? 1 : 0)) {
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
    if (explains_) start_timing(host_, thread, op, row != nullptr);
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
  const OpRow* row_of(const Tensor& op) const {
    const Weight* const weight = op.sources[0] != nullptr ? weight_of(*op.sources[0]) : nullptr;
    return row_for(host_, op, weight != nullptr && weight->packed() != nullptr);
  }

  const Host host_;
  const bool explains_;
  const Context context_{{.on_warning = say}};
  Intake intake_{host_, context_};
  Words type_ = make_buffer_type(
      host_, context_, *this, [this] { return intake_.host_locks(); },
      [this](const Weights& weights) { intake_.note_packed(weights); });
  std::atomic<bool> unpacked_any_ = false;
};

}  // namespace
}  // namespace tftune::ggml

/// The hook calls this once, with the CPU back end's registration. Returns false if the plug-in steps aside.
extern "C" [[gnu::visibility("default")]] bool tftune_ggml_attach(void* cpu_backend,
                                                                  tftune::ggml::FindAnywhere find_anywhere,
                                                                  bool explains) {
  using namespace tftune::ggml;
  try {
    const Host host(static_cast<Words>(cpu_backend), find_anywhere);
    if (const std::string gpu = host.gpu(); !gpu.empty())
      throw std::runtime_error("ggml may offload to the GPU " + gpu);
    new Plugin(host, explains);  // ggml's list owns it, and may use it until the process ends.
    return true;
  } catch (const std::exception& error) {
    say(fmt::format("stepping aside, since {}", error.what()));
    return false;
  }
}
