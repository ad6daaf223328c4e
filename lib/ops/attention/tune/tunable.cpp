#include "tune/search/tunable.hpp"

#include "base/fail.hpp"
#include "ops/list.hpp"

namespace tftune {
namespace {

class AttentionTunable final : public Tunable {
 public:
  const Op& op() const override { return attention_op(); }
  std::vector<Knob> space(const Machine& /*machine*/, const Problem& /*problem*/) const override { return {}; }
  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& /*problem*/,
                              std::span<const int64_t> /*parts*/) const override {
    fail(ErrorKind::unavailable, "attention cannot be timed");
  }
};

}  // namespace

const Tunable& attention_tunable() {
  static const AttentionTunable tunable;
  return tunable;
}

}  // namespace tftune
