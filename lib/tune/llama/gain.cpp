#include "tune/llama/gain.hpp"

#include "tune/llama/preload.hpp"
#include "tune/search/confirm.hpp"

namespace tftune::llama {

Gain compare(const Bench& bench, const std::array<Side, 2>& sides, double seconds, const RoundListener& on_round) {
  constexpr size_t most_rounds = 20;
  PairedSamples samples;
  Gain gain{.depth = bench.cache().depth, .rounds = least_blocks};
  LoadMeter meter;
  const double start = steady_seconds();
  for (size_t round = 0; round < gain.rounds; ++round) {
    on_round(round, gain.rounds);
    std::array<Times, 2> times;
    for (const size_t side : {round % 2, 1 - round % 2}) times[side] = bench.time(sides[side]);
    gain.remarks = times[1].remarks;
    // Each round is a block, since it has processes of its own. Over the last side, a ratio is a time.
    samples.start_block();
    samples.add_round({times[0].prompt_ns / prompt_tokens, times[1].prompt_ns / prompt_tokens,
                       times[0].generation_ns / generated_tokens, times[1].generation_ns / generated_tokens, 1});
    if (round == 0)
      gain.rounds =
          static_cast<size_t>(std::clamp<double>(seconds / (steady_seconds() - start), least_blocks, most_rounds));
  }
  gain.prompt = {samples.ratio(0, 4), samples.ratio(1, 4), samples.ratio(1, 0)};
  gain.generation = {samples.ratio(2, 4), samples.ratio(3, 4), samples.ratio(3, 2)};
  gain.conditions = meter.take();
  if (gain.remarks.empty()) gain.remarks = why_not_preloaded(bench.program());
  return gain;
}

}  // namespace tftune::llama
