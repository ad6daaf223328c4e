#include <algorithm>
#include <cstring>

#include "base/memory.hpp"
#include "base/threads.hpp"
#include "ops/binary/kernels.hpp"
#include "ops/binary/problem.hpp"
#include "ops/binary/tune/reference.hpp"
#include "ops/elementwise/tune/space.hpp"
#include "runtime/context.hpp"
#include "tune/measure/trial_device.hpp"
#include "vulkan/device.hpp"

namespace tftune {
namespace {

/// What one call reads and writes, which is also the memory of one set of operands.
double binary_bytes(const Problem& problem) {
  const BinaryDescription description = binary_description(problem);
  const Walk walk = BinaryShape(description).walk;
  return static_cast<double>(walk.span(0) + walk.span(1) + walk.span(2)) * size_of(description.dtype);
}

/// Floats are from 0.5 to 2 in size, and positive as bases. Integers take any value, but exponents are below 32 and
/// divisors below 65,536.
vulkan::RandomBits input_bits(const BinaryDescription& description, int operand) {
  const bool power = description.function == BinaryFunction::pow;
  const uint64_t sign = power && operand == 1 ? 0 : 1;
  if (description.dtype == DType::f32) return vulkan::for_32_bits(sign << 31 | 0x00ffffff, 0x3f000000);
  if (description.dtype == DType::f64) return {sign << 63 | 0x001fffffffffffff, 0x3fe0000000000000};
  if (operand == 1 || !(power || description.function == BinaryFunction::div)) return {};
  const uint32_t small = power ? 0x1f : 0xffff;
  return size_of(description.dtype) == 4 ? vulkan::for_32_bits(small, 0) : vulkan::RandomBits{small, 0};
}

/// Operand 0 is the output. Each operand's memory holds its copies end to end.
class BinaryTrial : public Trial {
 public:
  BinaryTrial(const Problem& problem, int64_t copies)
      : problem(problem),
        description(binary_description(problem)),
        layouts{checked_layout({description.a.shape}, "dims"), description.a, description.b},
        bytes(size_of(description.dtype)),
        elements(layout_span(layouts[0])),
        copies(copies) {}

 protected:
  int64_t operand_bytes(int operand) const { return vulkan::padded_bytes(layout_span(layouts[operand]) * bytes); }

  virtual std::vector<uint64_t> sample(int operand, std::span<const int64_t> offsets) = 0;

  /// A right result can look like poison, so such elements (`indices`) are checked along with the sample.
  std::optional<std::string> compare(std::vector<int64_t> indices, bool to_nearest = true) {
    std::ranges::copy(sample_indices(elements, 2 * kibi), std::back_inserter(indices));
    std::array<std::vector<uint64_t>, 3> values;
    for (int operand = 0; operand < 3; ++operand) {
      std::vector<int64_t> offsets = indices;
      for (int64_t& offset : offsets) offset = element_offset(layouts[operand], layouts[0].shape, offset);
      values[operand] = sample(operand, offsets);
    }
    for (size_t at = 0; at < indices.size(); ++at) {
      if (auto fault = binary_fault(description.function, description.dtype, values[1][at], values[2][at],
                                    values[0][at], to_nearest)) {
        return fmt::format("element {}: {}", indices[at], *fault);
      }
    }
    return std::nullopt;
  }

  Problem problem;
  BinaryDescription description;
  std::array<TensorLayout, 3> layouts;
  int bytes;
  int64_t elements;
  int64_t copies;
  Rotation rotation;
};

class GpuBinaryTrial final : public BinaryTrial {
 public:
  GpuBinaryTrial(const Context& context, const Problem& problem)
      : BinaryTrial(problem, vulkan::gpu_rotation_copies(problem, binary_bytes(problem))), device_(context, problem) {
    for (int operand = 0; operand < 3; ++operand) {
      memory_[operand] = GpuBuffer(device_.gpu(), copies * operand_bytes(operand));
      if (operand > 0) device_.fill_random(memory_[operand], operand, input_bits(description, operand));
    }
  }

  Timer prepare(const Config& config) override {
    const auto plan = device_.plan<GpuBinaryPlan>(description, config);
    return device_.timer(binary_bytes(problem),
                         [this, plan](GpuCommands& commands) { record(plan, commands, rotation.next(copies)); });
  }

  std::optional<std::string> check(const Config& config) override {
    device_.run([&](GpuCommands& commands) {
      commands.fill(array(0, 0), vulkan::poison_word);
      record(device_.plan<GpuBinaryPlan>(description, config), commands, 0);
    });
    return compare(device_.find_poison(memory_[0], bytes, elements),
                   device_.gpu().device().rounds_to_nearest(8 * bytes));
  }

  std::vector<Timer> bandwidth_probes() override {
    return device_.copy_probes(binary_bytes(problem), binary_bytes(problem));
  }

 private:
  GpuBuffer array(int operand, int64_t copy) const {
    return memory_[operand].slice(copy * operand_bytes(operand), operand_bytes(operand));
  }

  void record(const GpuBinaryPlan& plan, GpuCommands& commands, int64_t copy) const {
    plan.record(commands, array(1, copy), array(2, copy), array(0, copy));
  }

  std::vector<uint64_t> sample(int operand, std::span<const int64_t> offsets) override {
    return device_.sample(memory_[operand], bytes, offsets);
  }

  vulkan::TrialDevice device_;
  std::array<GpuBuffer, 3> memory_;
};

class CpuBinaryTrial final : public BinaryTrial {
 public:
  CpuBinaryTrial(Context context, const Problem& problem)
      : BinaryTrial(problem, rotation_copies(context.cpu(), problem, binary_bytes(problem))),
        context_(std::move(context)) {
    for (int operand = 0; operand < 3; ++operand) {
      sizes_[operand] = operand_bytes(operand);
      memory_[operand] =
          operand_buffer(std::array{"out", "a", "b"}[operand], copies * sizes_[operand] + operand * stagger);
      const vulkan::RandomBits bits = input_bits(description, operand);
      uint64_t* const words = memory_[operand].as<uint64_t>();
      parallel_parts(problem.threads, memory_[operand].bytes() / 8, [&](Range range) {
        for (int64_t index = range.begin; index < range.end; ++index) {
          const uint64_t mixed = (3 * static_cast<uint64_t>(index) + operand) * 0x9E3779B97F4A7C15;
          words[index] = ((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 & bits.keep) | bits.force;
        }
      });
    }
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, plan = plan_for(config)] { run(plan, rotation.next(copies)); });
  }

  std::optional<std::string> check(const Config& config) override {
    const std::span<std::byte> out = array(0, 0);
    std::memset(out.data(), 0xff, out.size());
    run(plan_for(config), 0);
    std::vector<int64_t> poisoned;
    for (int64_t index = 0; index < elements && poisoned.size() < 16; ++index) {
      const std::byte* const element = &out[index * bytes];
      if (std::all_of(element, element + bytes, [](std::byte one) { return one == std::byte{0xff}; })) {
        poisoned.push_back(index);
      }
    }
    return compare(poisoned);
  }

  /// memcpy, and an integer add over one contiguous run: which is faster depends on the CPU.
  std::vector<Timer> bandwidth_probes() override {
    const int larger = sizes_[1] >= sizes_[2] ? 1 : 2;
    const int other = sizes_[3 - larger] >= sizes_[0] ? 3 - larger : larger;
    const int64_t words = std::min(sizes_[0], sizes_[larger]) / 8;
    const auto probe = [&](int streams, auto move) {
      const Timer timer = wall_timer([=, this] {
        const int64_t copy = rotation.next(copies);
        const auto start = [&](int operand) { return reinterpret_cast<uint64_t*>(array(operand, copy).data()); };
        parallel_parts(words < 4 * kibi ? 1 : problem.threads, words, [&](Range part) {
          move(start(0) + part.begin, start(larger) + part.begin, start(other) + part.begin, part.size());
        });
      });
      return scaled_timer(binary_bytes(problem) / (8 * streams * words), timer);
    };
    const BinaryKernel sum =
        with_isa(kernel_isa(context_), []<Isa isa>() { return binary_kernel<isa>(BinaryFunction::add, DType::u64); });
    return {probe(2, [](uint64_t* to, auto* from, auto* /*second*/, int64_t size) { std::memcpy(to, from, 8 * size); }),
            probe(other == larger ? 2 : 3, [sum](uint64_t* to, auto* from, auto* second, int64_t size) {
              sum({.out = to,
                   .a = from,
                   .b = second,
                   .out_pitch = 0,
                   .a_pitch = 0,
                   .b_pitch = 0,
                   .columns = size,
                   .rows = 1});
            })};
  }

 private:
  /// Keeps equal indices out of one cache set, as a heap would.
  static constexpr int64_t stagger = 21 * cache_line_bytes;

  BinaryPlan plan_for(const Config& config) const { return {context_, description, plan_options(problem, config)}; }

  std::span<std::byte> array(int operand, int64_t copy) const {
    return {memory_[operand].as<std::byte>() + operand * stagger + copy * sizes_[operand],
            static_cast<size_t>(sizes_[operand])};
  }

  void run(const BinaryPlan& plan, int64_t copy) const { plan.run(array(1, copy), array(2, copy), array(0, copy)); }

  std::vector<uint64_t> sample(int operand, std::span<const int64_t> offsets) override {
    std::vector<uint64_t> values(offsets.size());
    for (size_t at = 0; at < offsets.size(); ++at)
      std::memcpy(&values[at], &array(operand, 0)[offsets[at] * bytes], bytes);
    return values;
  }

  Context context_;
  PerOperand sizes_{};
  std::array<Buffer, 3> memory_;
};

class BinaryTunable final : public vulkan::ElementwiseTunable {
 public:
  const Op& op() const override { return binary_op(); }

  /// Squares, so that they suit any pattern. With the lookup's cut-off, they serve every size from 16Ki up.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base) const override {
    const bool real_gpu = vulkan::on_hardware_gpu(machine, base);
    const int64_t largest = real_gpu ? 8 * kibi : 2 * kibi;
    std::vector<Problem> problems;
    const auto add = [&](const char* pattern, int64_t side) {
      problems.push_back(with_shape(base, {{"dims", {side, side}}}, {{"b", pattern}}));
    };
    for (const int64_t side : {64, 256, 1024, 2048, 8192}) {
      if (side <= largest) add("contiguous", side);
    }
    if (base.attributes.contains("a") || base.attributes.contains("b")) return problems;
    for (const char* pattern : {"row", "transposed"}) {
      if (real_gpu) add(pattern, kibi);
      add(pattern, largest);
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const Walk walk = BinaryShape(binary_description(problem)).walk;
    if (on_gpu(problem)) return vulkan::elementwise_space(walk);
    std::vector<Knob> knobs{{"block", {256, 1024, 4096, 16384, 65536, 262144}}, threads_knob(machine, problem)};
    if (walk.cross_axis()) knobs.push_back({"tile_rows", {16, 32, 64, 128, 256}});
    return knobs;
  }

  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    if (!on_gpu(problem)) return {};
    const BinaryDescription description = binary_description(problem);
    const BinaryShape shape(description);
    return vulkan::elementwise_seeds(shape.walk, shape.out_shape, size_of(description.dtype));
  }

  Work work(const Problem& problem) const override { return {.bytes = binary_bytes(problem)}; }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    if (on_gpu(problem)) return std::make_unique<GpuBinaryTrial>(context, problem);
    return std::make_unique<CpuBinaryTrial>(context, problem);
  }
};

}  // namespace

const Tunable& binary_tunable() {
  static const BinaryTunable tunable;
  return tunable;
}

}  // namespace tftune
