#include "render/llama.hpp"

#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// `unit` over the ratio, with its interval.
Json inverse_json(double unit, const Ratio& ratio) {
  return {{"estimate", unit / ratio.estimate}, {"low", unit / ratio.high}, {"high", unit / ratio.low}};
}

Json speed_json(const llama::Speed& speed, int tokens) {
  return {{"tokens", tokens},
          {"without", inverse_json(1e9, speed.without_ns)},
          {"with", inverse_json(1e9, speed.with_ns)},
          {"speedup", inverse_json(1, speed.ratio)}};
}

std::vector<std::string> speed_row(const char* name, const llama::Speed& speed, int tokens) {
  const auto rate = [](const Ratio& ns) {
    return fmt::format("{:.1f} ({:.1f}-{:.1f})", 1e9 / ns.estimate, 1e9 / ns.high, 1e9 / ns.low);
  };
  return {fmt::format("{}, {} tokens", name, tokens), rate(speed.without_ns), rate(speed.with_ns),
          format_speedup(speed.ratio)};
}

}  // namespace

std::string llama_gain_text(const llama::Gain& gain) {
  std::string text = fmt::format("\nThe plug-in: {}.\n", gain.remarks.empty() ? "it was not loaded" : gain.remarks);
  if (gain.conditions.disturbed())
    text +=
        fmt::format("The machine was disturbed, so do not rely on these figures: {}.\n", to_string(gain.conditions));
  Table table({"", "without tftune", "with tftune", "speed-up"});
  table.add(speed_row("prompt", gain.prompt, llama::prompt_tokens));
  table.add(speed_row("generation", gain.generation, llama::generated_tokens));
  const std::string depth = gain.depth > 0 ? fmt::format(" at a depth of {}", gain.depth) : "";
  return text +
         fmt::format("Tokens a second{}, with 95% intervals, from {} interleaved runs of each:\n", depth, gain.rounds) +
         table.text();
}

Json llama_gain_json(const llama::Gain& gain) {
  return {{"prompt", speed_json(gain.prompt, llama::prompt_tokens)},
          {"generation", speed_json(gain.generation, llama::generated_tokens)},
          {"depth", gain.depth},
          {"rounds", gain.rounds},
          {"plugin", gain.remarks},
          {"warning", gain.conditions.disturbed() ? to_string(gain.conditions) : ""}};
}

}  // namespace tftune::app
