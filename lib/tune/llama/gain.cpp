#include "tune/llama/gain.hpp"

#include "base/fail.hpp"
#include "runtime/context.hpp"
#include "tune/llama/preload.hpp"
#include "tune/llama/stored.hpp"
#include "tune/search/confirm.hpp"
#include "tune/user/scratch_folder.hpp"

namespace tftune::llama {
namespace {

constexpr size_t sides_count = side_names.size(), most_rounds = 20;

/// Filling the cache for the two smaller depths takes a quarter as long as for the context.
std::vector<int64_t> depths_up_to(int64_t context) {
  if (context == 0) return {0};
  return context < 4 * usual_ubatch ? std::vector<int64_t>{0, context} : std::vector<int64_t>{0, context / 4, context};
}

int64_t gpu_bytes(const Bench& bench, const Config& settings, const Tests& tests) {
  if (bench.setup().gpus.empty()) return 0;
  const int64_t longest = tests.prompts.empty() ? tests.generated : std::ranges::max(tests.prompts);
  try {
    return std::llround(bench.buffers(bench.ubatch_of(settings), bench.request().context + longest).on_gpus() * mebi);
  } catch (const Error&) {
    return 0;  // The speeds are worth having without it.
  }
}

/// Each round is a block, since it has processes of its own. Over a further side whose time is 1, a ratio is a time.
Speed speed_of(const Test& test, const std::vector<BySide<Times>>& rounds) {
  PairedSamples samples;
  for (const BySide<Times>& round : rounds) {
    std::vector<double> times(sides_count + 1, 1);
    std::ranges::transform(round, times.begin(),
                           [&](const Times& side) { return side.ns.at(test) / static_cast<double>(test.tokens); });
    samples.start_block();
    samples.add_round(times);
  }
  return {test,
          {samples.ratio(0, sides_count), samples.ratio(1, sides_count), samples.ratio(2, sides_count)},
          samples.ratio(2, 0),
          samples.ratio(2, 1)};
}

}  // namespace

Gain compare(const Bench& bench, const Environment& plugin, const Context& context, double seconds,
             const StepListener& on_step) {
  const Stored stored = stored_settings(context, bench.program(), bench.options(), false);
  const ScratchFolder folder;
  BySide<Side> sides{Side{}, Side{{}, plugin}, Side{stored.config, plugin}};
  sides[1].environment["TFTUNE_PROFILE"] = folder.path() / "empty.json";
  replace_file(folder.path() / "empty.json", R"({"format": 1, "devices": []})");
  Tests tests = bench.tests_for(stored.config);
  tests.depths = depths_up_to(bench.request().context);

  Gain gain{.rounds = least_blocks,
            .has_profile = !profile_of(context).current()->origin.empty(),
            .model = bench.request().model.filename(),
            .setup = setup_in_words(bench.attributes()),
            .settings = stored.account};
  std::vector<BySide<Times>> rounds;
  LoadMeter meter;
  const double start = steady_seconds();
  while (rounds.size() < gain.rounds) {
    on_step(fmt::format("llama-bench without and with tftune, round {}", rounds.size() + 1),
            rounds.empty() ? "" : fmt::format("{} in all", gain.rounds));
    BySide<Times>& times = rounds.emplace_back();
    for (size_t turn = 0; turn < sides_count; ++turn) {
      const size_t side = (rounds.size() % 2 == 1 ? turn : sides_count - 1 - turn);
      if (side != 1 || gain.has_profile) times[side] = bench.time(sides[side], tests);
    }
    if (!gain.has_profile) times[1] = times[2];
    for (size_t side = 0; side < sides_count; ++side)
      gain.peak_bytes[side] = std::max(gain.peak_bytes[side], times[side].peak_bytes);
    if (rounds.size() == 1)
      gain.rounds =
          static_cast<size_t>(std::clamp<double>(seconds / (steady_seconds() - start), least_blocks, most_rounds));
  }
  gain.conditions = meter.take();

  for (const int64_t depth : tests.depths) {
    for (const int64_t tokens : tests.prompts) gain.speeds.push_back(speed_of({depth, false, tokens}, rounds));
    if (tests.generated > 0) gain.speeds.push_back(speed_of({depth, true, tests.generated}, rounds));
  }
  gain.gpu_bytes.fill(gpu_bytes(bench, {}, tests));
  if (stored.config.contains("context")) gain.gpu_bytes.back() = gpu_bytes(bench, stored.config, tests);
  gain.remarks = rounds.back().back().remarks;
  if (gain.remarks.empty()) gain.remarks = why_not_preloaded(bench.request().program);
  return gain;
}

}  // namespace tftune::llama
