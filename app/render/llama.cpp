#include "render/llama.hpp"

#include "base/text.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

const char* kind_of(const llama::Test& test) { return test.generates ? "generation" : "prompt"; }

/// `unit` over the ratio, with its interval.
Json inverse_json(double unit, const Ratio& ratio) {
  return {{"estimate", unit / ratio.estimate}, {"low", unit / ratio.high}, {"high", unit / ratio.low}};
}

template <class Value, class ToJson>
Json sides_json(const llama::BySide<Value>& values, const ToJson& to_json) {
  Json json;
  for (size_t side = 0; side < values.size(); ++side) json[llama::side_names[side]] = to_json(values[side]);
  return json;
}

Json speed_json(const llama::Speed& speed) {
  Json json = sides_json(speed.token_ns, [](const Ratio& ns) { return inverse_json(1e9, ns); });
  json.update({{"test", kind_of(speed.test)},
               {"tokens", speed.test.tokens},
               {"depth", speed.test.depth},
               {"speedup", inverse_json(1, speed.with_over_without)},
               {"speedup_over_defaults", inverse_json(1, speed.with_over_defaults)}});
  return json;
}

std::string memory_line(const char* name, const llama::BySide<int64_t>& bytes) {
  const auto text = [&](size_t side) { return format_bytes(static_cast<double>(bytes[side])); };
  return bytes[0] == 0 ? ""
                       : fmt::format("{}: {} without tftune, {} with its defaults, {} with the profile.\n", name,
                                     text(0), text(1), text(2));
}

}  // namespace

std::string llama_gain_text(const llama::Gain& gain) {
  std::string text = fmt::format("{} {}.\n", gain.model, gain.setup);
  text += fmt::format("The plug-in: {}.\n", gain.remarks.empty() ? "it was not loaded" : gain.remarks);
  if (!gain.has_profile) text += "There is no profile, so the last two sides are the same runs.\n";
  if (!gain.settings.empty()) text += fmt::format("Settings: {}.\n", gain.settings);
  if (gain.conditions.disturbed())
    text +=
        fmt::format("The machine was disturbed, so do not rely on these figures: {}.\n", to_string(gain.conditions));
  text += memory_line("Peak memory", gain.peak_bytes) + memory_line("Buffers on the GPU", gain.gpu_bytes);

  Table table({"", ">depth", ">without", ">defaults", ">with", "over without", "over defaults"});
  for (const llama::Speed& speed : gain.speeds) {
    const auto rate = [&](size_t side) { return fmt::format("{:.1f}", 1e9 / speed.token_ns[side].estimate); };
    table.add({fmt::format("{}, {}", kind_of(speed.test), counted(speed.test.tokens, "token")),
               std::to_string(speed.test.depth), rate(0), rate(1), rate(2), format_speedup(speed.with_over_without),
               gain.has_profile ? format_speedup(speed.with_over_defaults) : "-"});
  }
  return text +
         fmt::format("Tokens a second, and speed-ups with 95% intervals, from {} interleaved runs of each side:\n",
                     gain.rounds) +
         table.text();
}

Json llama_gain_json(const llama::Gain& gain) {
  const int64_t depth = gain.speeds.back().test.depth;
  Json json{{"tests", Json::array()},
            {"depth", depth},
            {"rounds", gain.rounds},
            {"peak_bytes", sides_json(gain.peak_bytes, std::identity())},
            {"gpu_bytes", sides_json(gain.gpu_bytes, std::identity())},
            {"model", gain.model},
            {"setup", gain.setup},
            {"has_profile", gain.has_profile},
            {"plugin", gain.remarks},
            {"settings", gain.settings},
            {"warning", gain.conditions.disturbed() ? to_string(gain.conditions) : ""}};
  for (const llama::Speed& speed : gain.speeds) {
    json["tests"].push_back(speed_json(speed));
    if (speed.test.depth == depth) json.emplace(kind_of(speed.test), json["tests"].back());
  }
  return json;
}

}  // namespace tftune::app
