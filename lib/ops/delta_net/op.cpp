#include "base/fail.hpp"
#include "machine/cpu.hpp"
#include "ops/delta_net/kernels.hpp"
#include "ops/list.hpp"

namespace tftune {
namespace {

class DeltaNetOp final : public Op {
 public:
  DeltaNetOp()
      : Op({.name = "delta_net",
            .summary = "The gated delta rule, which replaces attention in most layers of Qwen3.5",
            .devices = {"cpu"},
            .dtypes = {"f32"},
            .dimensions = {{"tokens", "the new tokens of a sequence"},
                           {"heads", "the heads of the values, each with a square state"},
                           {"key_heads", "the heads of the queries and keys; they divide the heads"},
                           {"head", "the width of a head"},
                           {"sequences", "how many sequences one call serves", true}},
            .attributes = {},
            .knobs = {{"threads", "how many threads share the work"}}}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const auto [tokens, heads, key_heads, head, sequences] = delta_net_description(problem);
    // Reading and writing the state takes as long as several tokens.
    const double vectors = 1.0 * sequences * heads * head * head / float_lanes(kernel_isa(machine.cpu));
    return {{"threads", threads_for(machine.cpu, problem.threads, vectors * (tokens + 4))}};
  }

 private:
  void normalize(Problem& problem) const override {
    const auto [tokens, heads, key_heads, head, sequences] = delta_net_description(problem);
    if (heads % key_heads != 0) reject("delta_net: key_heads must divide the {} heads; got {}", heads, key_heads);
    if (head % delta_head_multiple != 0 || head > max_delta_head)
      reject("delta_net: head must be a multiple of {} up to {}; got {}", delta_head_multiple, max_delta_head, head);
    checked_elements(std::array{sequences, tokens, heads, head, head}, "delta_net: the states of all tokens");
  }
};

}  // namespace

DeltaNetDescription delta_net_description(const Problem& problem) {
  return {dimension(problem, "tokens"), dimension(problem, "heads"), dimension(problem, "key_heads"),
          dimension(problem, "head"), dimension(problem, "sequences")};
}

const Op& delta_net_op() {
  static const DeltaNetOp op;
  return op;
}

}  // namespace tftune
