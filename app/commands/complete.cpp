// Shell completion, from the parser's own table of subcommands and options.
#include "base/text.hpp"
#include "commands/commands.hpp"
#include "problem/op.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// Nothing where the value is a file or free text: the shell then offers files.
std::vector<std::string> values_of(const CLI::Option& option) {
  const std::string type = split(option.get_type_name(), ':').front();
  std::vector<std::string> values;
  if (type == "OP") {
    for (const Op* op : all_ops()) values.push_back(op->spec().name);
  }
  if (type == "DEVICE") values = {"cpu", "gpu"};
  return type.find('|') != std::string::npos ? split(type, '|') : values;
}

std::vector<std::string> offers(const CLI::App* command, std::span<const std::string> before, bool wants_option) {
  const CLI::Option* awaiting = nullptr;
  for (const std::string& word : before) {
    if (word == "=") continue;  // Bash splits "--op=adam" into three words.
    const auto named = command->get_subcommands([&](const CLI::App* one) { return one->get_name() == word; });
    if (awaiting == nullptr && !named.empty()) command = named.front();
    awaiting = word.starts_with('-') ? command->get_option_no_throw(word) : nullptr;
    if (awaiting != nullptr && awaiting->get_expected_min() == 0) awaiting = nullptr;
  }
  if (awaiting != nullptr) return values_of(*awaiting);
  std::vector<std::string> words;
  for (const CLI::Option* option : command->get_options()) {
    if (wants_option && !option->get_lnames().empty()) words.push_back("--" + option->get_lnames().front());
    if (option->get_positional()) std::ranges::copy(values_of(*option), std::back_inserter(words));
  }
  for (const CLI::App* next : command->get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); })) {
    words.push_back(next->get_name());
  }
  return words;
}

}  // namespace

void complete(const CLI::App& app, std::vector<std::string> words) {
  if (words.empty() || words.back() == "=") words.emplace_back();
  const std::string& begun = words.back();
  for (const std::string& offer : offers(&app, std::span(words).first(words.size() - 1), begun.starts_with('-'))) {
    if (offer.starts_with(begun)) print(offer + "\n");
  }
}

}  // namespace tftune::app
