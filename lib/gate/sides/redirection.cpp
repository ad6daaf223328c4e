#include "gate/sides/redirection.hpp"

#include <unistd.h>

#include <climits>

#include "base/text.hpp"
#include "gate/git/sources.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// A path may follow an option directly, as in -I/usr/include.
bool starts_path(std::string_view text, size_t at) {
  if (text[at] != '/') return false;
  const std::string_view before = text.substr(0, at);
  const std::string_view word = before.substr(before.find_last_of(around_paths) + 1);
  return word.empty() ? !before.ends_with(')')
                      : before.ends_with("file://") || (word[0] == '-' && word.find('/') == word.npos);
}

/// A link to a file is not followed, since the Python of every virtual environment is a link to the same one.
fs::path without_linked_folders(const fs::path& path) {
  std::error_code missing;
  return fs::is_directory(path, missing) ? fs::canonical(path, missing)
                                         : fs::weakly_canonical(path.parent_path(), missing) / path.filename();
}

}  // namespace

void Redirection::add(const fs::path& from, const fs::path& to, bool partial) {
  roots_[without_linked_folders(from)] = {to, partial};
}

/// Where a path ends is unknown, since it may hold spaces, so this tries each place at which one can.
std::optional<Redirection::Change> Redirection::change_at(std::string_view text, size_t begin) const {
  std::optional<Change> change;
  const Root* matched = nullptr;
  std::error_code missing;
  for (size_t end = begin + 2; end <= std::min<size_t>(text.size(), begin + PATH_MAX); ++end) {
    const bool goes_on = end < text.size() && text[end] == '/';
    if (end < text.size() && !goes_on && around_paths.find(text[end]) == around_paths.npos) continue;
    const fs::path spelled = text.substr(begin, end - begin);
    if (!fs::exists(spelled, missing) &&
        std::ranges::none_of(roots_, [&](const auto& root) { return lies_in(root.first, spelled); })) {
      if (goes_on) break;
      continue;
    }
    const fs::path real = without_linked_folders(spelled);
    const auto found = std::ranges::find_if(roots_, [&](const auto& root) { return lies_in(real, root.first); });
    // The change so far stands if the path only goes deeper. A link on the way may differ between the sides.
    const bool deeper = change && text[change->end] == '/' && spelled.filename() != "..";
    const Root* const root = found != roots_.end() ? &found->second : nullptr;
    if (deeper && (root == nullptr || (root == matched && !root->partial))) continue;
    change.reset();
    if ((matched = root) == nullptr) continue;
    const fs::path target = root->to.native() + real.native().substr(found->first.native().size());
    const bool stays = root->to == found->first || (root->partial && !fs::exists(target, missing));
    change = {begin, end, stays ? spelled : target, root->partial};
  }
  return change;
}

std::vector<Redirection::Change> Redirection::changes(std::string_view text) const {
  std::vector<Change> all;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::optional<Change> change = starts_path(text, at) ? change_at(text, at) : std::nullopt;
    if (!change) continue;
    if (change->path != text.substr(at, change->end - at)) all.push_back(*change);
    at = change->end - 1;
  }
  std::ranges::reverse(all);  // So that making one does not move the next.
  return all;
}

std::string Redirection::in_command(std::string_view command) const {
  // A variable that changes needs no help here.
  const Unquoted unquoted(command, [&](const std::string& value) { return changes(value).empty(); });
  std::string changed(command);
  for (const Change& change : changes(unquoted.text)) {
    const Unquoted::Origin& first = unquoted.origins[change.begin];
    const Unquoted::Origin& last = unquoted.origins[change.end - 1];
    const auto quote = [](const Unquoted::Origin& at) { return std::string(at.quote != 0 ? 1 : 0, at.quote); };
    const bool plain = change.path.find_first_not_of(fmt::format("{}/.-+", name_letters)) == std::string::npos;
    changed.replace(
        first.begin, last.end - first.begin,
        plain && first.quote == last.quote ? change.path : quote(first) + shell_word(change.path) + quote(last));
  }
  return changed;
}

Environment Redirection::environment() const {
  Environment changed;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    const std::string name(text.substr(0, text.find('=')));
    const std::string before = variable_in({}, name);
    std::string value = before;
    for (const Change& change : changes(before)) {
      // A search path goes on to the user's folder for what the side's lacks, such as a tool.
      const bool searches = name == "PATH" || (change.partial && name.ends_with("PATH") && name != "PYTHONPATH");
      const size_t end = searches ? std::min(before.find(':', change.end), before.size()) : change.end;
      const std::string own = change.path + before.substr(change.end, end - change.end);
      value.replace(change.begin, searches ? 0 : end - change.begin, searches ? own + ":" : own);
    }
    if (value != before && name != "HOME") changed[name] = value;
  }
  return changed;
}

}  // namespace tftune
