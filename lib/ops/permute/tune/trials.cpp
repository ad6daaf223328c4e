#include "ops/permute/tune/trials.hpp"

#include <algorithm>
#include <cstring>

#include "base/threads.hpp"
#include "ops/permute/problem.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

/// Keeps equal offsets of the input and the output out of one cache set, as a heap would.
constexpr int64_t copy_stagger = 21 * cache_line_bytes;

/// The input's element that belongs at `index` of the output, by way of its coordinates.
int64_t source_of(const PermuteDescription& description, int64_t index) {
  const std::vector<int64_t>& dims = description.in.shape;
  std::array<int64_t, max_tensor_rank> coordinates{};
  for (size_t place = dims.size(); place > 0; --place) {
    const int axis = description.axes[place - 1];
    coordinates[axis] = index % dims[axis];
    index /= dims[axis];
  }
  int64_t source = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) source = source * dims[axis] + coordinates[axis];
  return source;
}

class GpuPermuteTrial final : public Trial {
 public:
  GpuPermuteTrial(const Context& context, const Problem& problem)
      : description_(permute_description(problem)),
        traffic_(permute_bytes(problem)),
        array_bytes_(vulkan::padded_bytes(traffic_ / 2)),
        copies_(vulkan::gpu_rotation_copies(problem, traffic_)),
        device_(context, problem),
        in_(device_.gpu(), copies_ * array_bytes_),
        out_(device_.gpu(), copies_ * array_bytes_) {
    device_.fill_random(in_, 1, vulkan::for_32_bits(0x7f7f7f7f, 0));  // No byte equals the poison.
  }

  Timer prepare(const Config& config) override {
    const auto plan = device_.plan<GpuPermutePlan>(description_, config);
    return device_.timer(traffic_, [this, plan](GpuCommands& commands) {
      const int64_t offset = turn_++ % copies_ * array_bytes_;
      plan.record(commands, in_.slice(offset, array_bytes_), out_.slice(offset, array_bytes_));
    });
  }

  std::optional<std::string> check(const Config& config) override {
    device_.run([&](GpuCommands& commands) {
      commands.fill(out_.slice(0, array_bytes_), vulkan::poison_word);
      device_.plan<GpuPermutePlan>(description_, config).record(commands, in_, out_);
    });
    const int bytes = description_.element_bytes;
    const int64_t elements = checked_elements(description_.in.shape, "dims");
    if (const auto poisoned = device_.find_poison(out_, bytes, elements); !poisoned.empty()) {
      return fmt::format("element {} was not written", poisoned.front());
    }
    const std::vector<int64_t> indices = sample_indices(elements, 2 * kibi);
    std::vector<int64_t> sources(indices.size());
    std::ranges::transform(indices, sources.begin(), [&](int64_t index) { return source_of(description_, index); });
    const std::vector<uint64_t> got = device_.sample(out_, bytes, indices);
    const std::vector<uint64_t> expected = device_.sample(in_, bytes, sources);
    const size_t wrong = std::ranges::mismatch(got, expected).in1 - got.begin();
    if (wrong == got.size()) return std::nullopt;
    return fmt::format("element {} is {:#x}, not {:#x}", indices[wrong], got[wrong], expected[wrong]);
  }

  std::vector<Timer> bandwidth_probes() override { return device_.copy_probes(traffic_, traffic_); }

 private:
  PermuteDescription description_;
  double traffic_;
  int64_t array_bytes_;
  int64_t copies_;
  int64_t turn_ = 0;
  vulkan::TrialDevice device_;
  GpuBuffer in_;
  GpuBuffer out_;
};

class CpuPermuteTrial final : public Trial {
 public:
  CpuPermuteTrial(const Context& context, const Problem& problem)
      : context_(context),
        problem_(problem),
        description_(permute_description(problem)),
        operands_(context, problem, static_cast<int64_t>(permute_bytes(problem) / 2)) {}

  Timer prepare(const Config& config) override {
    return wall_timer([this, plan = plan_for(config)] {
      const auto [in, out] = operands_.next();
      plan.run(in, out);
    });
  }

  std::optional<std::string> check(const Config& config) override {
    const CopyOperands::Pair pair = operands_.next();
    return check_permuted(description_, pair, [&] { plan_for(config).run(pair.in, pair.out); });
  }

  std::vector<Timer> bandwidth_probes() override { return operands_.copy_probes(); }

 private:
  PermutePlan plan_for(const Config& config) const { return {context_, description_, plan_options(problem_, config)}; }

  Context context_;
  Problem problem_;
  PermuteDescription description_;
  CopyOperands operands_;
};

}  // namespace

double permute_bytes(const Problem& problem) {
  return 2.0 * checked_elements(problem.shape.at("dims"), "dims") * permute_description(problem).element_bytes;
}

std::unique_ptr<Trial> open_permute_trial(const Context& context, const Problem& problem) {
  if (on_gpu(problem)) return std::make_unique<GpuPermuteTrial>(context, problem);
  return std::make_unique<CpuPermuteTrial>(context, problem);
}

CopyOperands::CopyOperands(const Context& context, const Problem& problem, int64_t bytes)
    : context_(context),
      threads_(problem.threads),
      bytes_(bytes),
      pitch_(round_up(bytes, cache_line_bytes)),
      copies_(rotation_copies(context.cpu(), problem, 2.0 * pitch_)),
      in_(operand_buffer("in", copies_ * pitch_)),
      out_(operand_buffer("out", copies_ * pitch_ + copy_stagger)) {
  uint64_t* const words = in_.as<uint64_t>();
  parallel_parts(threads_, in_.bytes() / 8, [&](Range range) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const uint64_t mixed = (static_cast<uint64_t>(index) + 1) * 0x9E3779B97F4A7C15;
      words[index] = (mixed ^ mixed >> 29) & 0x7f7f7f7f7f7f7f7f;
    }
  });
  zero(out_, threads_);
}

CopyOperands::Pair CopyOperands::next() {
  const int64_t offset = rotation_.next(copies_) * pitch_;
  const auto size = static_cast<size_t>(bytes_);
  return {{in_.as<std::byte>() + offset, size}, {out_.as<std::byte>() + copy_stagger + offset, size}};
}

std::vector<Timer> CopyOperands::copy_probes() {
  std::vector<Timer> probes;
  const auto add = [&](const auto& copy) {
    probes.push_back(wall_timer([this, copy] {
      const auto [in, out] = next();
      copy(in, out);
    }));
  };
  std::ranges::for_each(library_copies(threads_, bytes_), add);
  for (const char* stores : {"direct", "streaming"}) {
    for (const int prefetch : {0, 1}) {
      const PermutePlan plan(context_, {1, {{bytes_}}, {0}},
                             {.config = {{"stores", stores}, {"prefetch", prefetch}}, .threads = threads_});
      add([plan](auto from, auto to) { plan.run(from, to); });
    }
  }
  return probes;
}

std::optional<std::string> check_permuted(const PermuteDescription& description, const CopyOperands::Pair& operands,
                                          const std::function<void()>& run) {
  const auto& [in, out] = operands;
  const int bytes = description.element_bytes;
  constexpr int poison = 0xff;
  std::memset(out.data(), poison, out.size());
  run();
  if (const void* left = std::memchr(out.data(), poison, out.size())) {
    return fmt::format("element {} was not written", (static_cast<const std::byte*>(left) - out.data()) / bytes);
  }
  for (const int64_t index : sample_indices(std::ssize(out) / bytes, 16 * kibi)) {
    const int64_t source = source_of(description, index);
    if (std::memcmp(&out[index * bytes], &in[source * bytes], bytes) != 0) {
      return fmt::format("element {} is not the input's element {}", index, source);
    }
  }
  return std::nullopt;
}

}  // namespace tftune
