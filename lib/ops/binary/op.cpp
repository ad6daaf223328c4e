
#include "machine/cpu.hpp"
#include "ops/binary/problem.hpp"
#include "ops/elementwise/strategy.hpp"
#include "problem/thresholds.hpp"

namespace tftune {
namespace {

std::vector<KnobSpec> binary_knobs() {
  std::vector<KnobSpec> knobs = vulkan::elementwise_knobs();
  knobs.insert(knobs.end(),
               {{.name = "block", .meaning = "CPU: elements that a thread takes at a time", .scales = true},
                {"tile_rows", "CPU, with a transposed input: a block's lines along that input"},
                {"threads", "CPU: threads to use"}});
  return knobs;
}

class BinaryOp final : public Op {
 public:
  BinaryOp()
      : Op({.name = "binary",
            .summary = "An elementwise function of two tensors, with broadcasting and strides",
            .devices = {"gpu", "cpu"},
            .dtypes = {"f32", "f64", "i32", "i64", "u32", "u64"},
            .dimensions = {{"dims", "the output's extents; n=N is the same as dims=N", {}, max_tensor_rank}},
            .attributes = {{"fn", "the function", binary_function_names()},
                           {"a", "how the first input lies against the output", pattern_names()},
                           {"b", "how the second input lies against the output", pattern_names()}},
            .knobs = binary_knobs()}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const BinaryDescription description = binary_description(problem);
    const Walk walk = BinaryShape(description).walk;
    const int bytes = size_of(description.dtype);
    const bool power = description.function == BinaryFunction::pow;
    if (on_gpu(problem))
      return vulkan::default_elementwise_config(gpu_of(machine, problem), walk, bytes, power && bytes == 4);

    // Nanoseconds an element, when cached: powers and integer quotients take scalar instructions.
    const bool integer_division = description.function == BinaryFunction::div && problem.dtype[0] != 'f';
    const double cost = power ? 8 : integer_division ? 2 : walk.cross_axis() ? 0.5 : 0.03 * bytes;
    // An input that has to be gathered stays in L1 until it is used.
    Config config{{"block", 16 * kibi / bytes},
                  {"threads", threads_for(machine.cpu, problem.threads, cost * walk.elements())}};
    if (walk.cross_axis()) {
      // From memory, long runs in both directions matter more than a tile that fits L1.
      const bool large = walk.elements() >= mebi;
      config["block"] = (large ? 256 : 64) * kibi / bytes;
      config["tile_rows"] = large ? 256 : 64;
    }
    return config;
  }

  std::vector<std::string> describe(bool gpu, const Chooser& choose) const override {
    if (!gpu) return {threads_pay_from(choose)};
    const auto line = [&](const char* pattern) {
      const Config config = choose({.shape = {{"dims", {8 * kibi, 8 * kibi}}}, .attributes = {{"b", pattern}}});
      return fmt::format("at 64Mi elements, {}: {}", pattern, to_string(config));
    };
    return {line("contiguous"), line("transposed")};
  }

 private:
  void respell(Problem& problem) const override {
    if (problem.shape.contains("n") && !problem.shape.contains("dims")) {
      problem.shape["dims"] = problem.shape.extract("n").mapped();
    }
  }

  /// Rewrites the problem as the profile key that a plan for its layouts would look up.
  void normalize(Problem& problem) const override {
    const Problem key = BinaryShape(binary_description(problem)).problem;
    problem.shape = key.shape;
    problem.attributes = key.attributes;
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    if (on_gpu(problem)) {
      const BinaryDescription description = binary_description(problem);
      return vulkan::check_elementwise_knobs(gpu_of(machine, problem), BinaryShape(description).walk,
                                             size_of(description.dtype), config);
    }
    if (auto reason = outside_range(config, "block", 16, 256 * kibi, 16)) return reason;
    return config.contains("tile_rows") ? outside_range(config, "tile_rows", 1, 1024) : std::nullopt;
  }
};

}  // namespace

const Op& binary_op() {
  static const BinaryOp op;
  return op;
}

}  // namespace tftune
