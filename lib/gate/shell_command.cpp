#include "gate/shell_command.hpp"

#include <utility>

#include "base/text.hpp"

namespace tftune {

Unquoted::Unquoted(std::string_view command, const std::function<bool(const std::string&)>& expands) {
  char quote = 0;
  for (size_t at = 0, end = 0; at < command.size(); at = end) {
    const char letter = command[at];
    end = at + 1;
    std::string meant(1, letter);
    const auto expand = [&](std::string_view name, size_t name_end) {
      const std::string value = variable_in({}, std::string(name));
      if (value.starts_with('/') && expands(value)) std::tie(meant, end) = std::tie(value, name_end);
    };
    if (letter == '\\' && quote != '\'' && end < command.size()) {
      meant = command[end++];
    } else if (letter == quote || (quote == 0 && (letter == '\'' || letter == '"'))) {
      quote = quote == 0 ? letter : '\0';
      meant.clear();
    } else if (quote == 0 && command.substr(at).starts_with("~/")) {
      expand("HOME", end);
    } else if (letter == '$' && quote != '\'') {
      const size_t brace = command.substr(end).starts_with('{') ? 1 : 0;
      const size_t stop = std::min(command.find_first_not_of(name_letters, end + brace), command.size());
      if (brace == 0 || command.substr(stop).starts_with('}'))
        expand(command.substr(end + brace, stop - end - brace), stop + brace);
    }
    text += meant;
    origins.insert(origins.end(), meant.size(), {at, end, quote});
  }
}

std::vector<std::string> shell_words(std::string_view command) {
  const Unquoted unquoted(command, [](const std::string& /*value*/) { return true; });
  std::vector<std::string> words;
  for (const bool whole : {true, false}) {
    words.emplace_back();
    for (size_t at = 0; at < unquoted.text.size(); ++at) {
      const auto& [begin, end, quote] = unquoted.origins[at];
      if (around_paths.find(unquoted.text[at]) == around_paths.npos || (whole && (quote != 0 || end > begin + 1))) {
        words.back() += unquoted.text[at];
      } else {
        words.emplace_back();
      }
    }
  }
  std::erase(words, "");
  return words;
}

LastCommand::LastCommand(const ShellCommand& command) : folder(command.folder), environment(command.environment) {
  const std::string_view text = trim(command.text);
  const Unquoted unquoted(text, [](const std::string& /*value*/) { return false; });
  std::string word;
  size_t start = 0;  // Of the word, which may be only a pair of quotes.
  const auto end_word = [&](size_t end, size_t next) {
    if (end > start) {
      all_words.push_back({word, start, words.empty(), folder});
      words.push_back(std::exchange(word, {}));
    }
    start = next;
  };
  bool reachable = true;
  for (size_t at = 0; at < unquoted.text.size(); ++at) {
    const char letter = unquoted.text[at];
    const auto [begin, end, quote] = unquoted.origins[at];
    const bool escaped = end > begin + 1;
    const bool bare = quote == 0 && !escaped;
    if (escaped && letter == '\n') {
      if (start == begin) start = end;
    } else if (bare && (letter == ';' || letter == '\n' || text.substr(begin).starts_with("&&"))) {
      at += letter == '&' ? 1 : 0;
      end_word(begin, unquoted.origins[at].end);
      if (words.size() == 2 && words[0] == "cd") folder /= words[1];
      words.clear();
      reachable = true;
    } else if (bare && (letter == ' ' || letter == '\t')) {
      end_word(begin, end);
    } else {
      if (bare && (letter == '|' || letter == '&' || letter == '>' || (letter == '#' && begin == start)))
        reachable = false;
      word += letter;
    }
  }
  end_word(text.size(), text.size());
  if (!reachable) words.clear();
}

}  // namespace tftune
