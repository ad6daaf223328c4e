#include "gate/sides/sides.hpp"

#include "base/fail.hpp"
#include "gate/sides/toolchain.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

constexpr size_t shown_build_lines = 30;

/// The place of a path that was given to --share. A link there is lent itself, wherever it leads.
fs::path shared_place(const std::string& typed, const fs::path& top) {
  fs::path path = (fs::current_path() / typed).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (typed.empty() || !fs::exists(path)) reject("--share: there is no file or folder '{}'", typed);
  if (!lies_in(path, top)) path = fs::canonical(path.parent_path()) / path.filename();
  if (!lies_in(path, top) || path == top || std::ranges::count(path.lexically_relative(top), fs::path(".git")) > 0)
    reject("--share takes an untracked file or folder in {}, such as data; got '{}'", top.string(), typed);
  return path.lexically_relative(top);
}

/// A relative path that leaves the tree, as to an environment beside it, would lead nowhere from a checkout.
std::string with_absolute_exits(std::string command, const fs::path& top) {
  command = trim(command);
  std::vector<LastCommand::Word> words = LastCommand({command, fs::current_path()}).all_words;
  std::ranges::reverse(words);
  for (const LastCommand::Word& word : words) {
    size_t length = 0;
    while (command.compare(word.start + length, 3, "../") == 0) length += 3;
    const fs::path above = (word.folder / command.substr(word.start, length)).lexically_normal();
    std::error_code missing;
    if (length > 0 && word.text.size() > length && !lies_in(above, top) && fs::exists(word.folder / word.text, missing))
      command.replace(word.start, length, shell_word(above.native()));
  }
  return command;
}

}  // namespace

Sides::Sides(Repository& repository, const GateRequest& request)
    : repository_(repository),
      request_(request),
      project_{repository.top(), fs::relative(fs::current_path(), repository.top()),
               with_absolute_exits(request_.command, repository.top()),
               with_absolute_exits(request_.build, repository.top())} {
  fs::path checkouts = cache_folder("checkouts");
  if (checkouts.empty()) checkouts = scratch_.emplace().path();
  const std::string key = hashed_name(fmt::format("{}\n{}\n{}\n{}", project_.top.string(), project_.working.string(),
                                                  project_.build, toolchain_stamp()));
  for (int turn = 0; !lock_.valid(); ++turn)
    lock_ = lock_entry(entry_ = fs::canonical(checkouts) / fmt::format("{}-{}", key, turn), true);
  if (request_.fresh) update_checkout({entry_}, {}, false);  // No sources, so nothing stays.

  project_.words = shell_words(project_.command + "\n" + project_.build);
  project_.snapshot = repository.snapshot();
  for (const std::string& typed : request_.shared) {
    const fs::path place = shared_place(typed, project_.top);
    project_.snapshot.drop_untracked(place);
    share(place);
    if (std::ranges::none_of(project_.shared, [&](const fs::path& lent) { return lies_in(lent, place); }))
      reject("--share: git tracks all of '{}', so each side has its own; leave the option out", typed);
  }
  find_tools_in_tree(project_);
  pythons_.emplace(project_, tools_);
}

Sides::~Sides() {
  try {
    for (const auto& [name, side] : sides_) {
      if (side.whole) seal_checkout(side.folder, side.sources);
    }
    trim_cache(entry_.parent_path(), cache_limit_);
  } catch (const std::exception& error) {
    request_.on_warning(fmt::format("the builds cannot be kept: {}", error.what()));
  }
}

/// A folder with tracked files is each side's own, and only the rest of it is lent.
void Sides::share(const fs::path& place) {
  if (!project_.snapshot.holds(place)) {
    if (place.filename() != ".git") project_.shared.push_back(place);
  } else if (fs::is_directory(fs::symlink_status(project_.top / place))) {
    for (const auto& entry : fs::directory_iterator(project_.top / place)) share(place / entry.path().filename());
  }
}

std::array<ShellCommand, 2> Sides::build(const std::string& base) {
  Side& candidate = check_out("head", project_.snapshot);
  Side& baseline = check_out("base", repository_.exported(base, entry_ / "export"));
  // The user's code goes last, so that it is what remains if a build installs outside its folder after all.
  return {build_side(baseline, repository_.describe(base)), build_side(candidate, "your tree")};
}

ShellCommand Sides::build_step(const std::string& commit) {
  return build_side(check_out("step", repository_.exported(commit, entry_ / "export")), repository_.describe(commit));
}

Sides::Side& Sides::check_out(const std::string& name, Sources sources) {
  Side& side = sides_.try_emplace(name, Side{{entry_ / name}}).first->second;
  if (std::exchange(side.whole, false)) seal_checkout(side.folder, side.sources);
  side.sources = std::move(sources);
  side.kept = update_checkout(side.folder, side.sources, true);
  return side;
}

ShellCommand Sides::build_side(Side& side, const std::string& what) {
  const SideFolder& folder = side.folder;
  if (!fs::is_directory(folder.tree / project_.working))
    throw BuildFailed(
        fmt::format("git has no folder {} in {}; start the gate in one that it has", project_.working.string(), what));
  request_.on_status("building " + what, "");
  Redirection redirection;
  Environment environment = prepare(side, redirection);
  const std::optional<CommandResult> failed = run_build(folder, redirection.in_command(project_.build), environment);
  if (failed && side.kept) {
    // What was kept may be in the way, as it is of `mkdir build`.
    side.kept = update_checkout(folder, side.sources, false);
    return build_side(side, what);
  }
  side.whole = true;
  fs::remove_all(entry_ / "export");
  if (failed) {
    const std::vector<std::string> lines = split(trim(failed->output), '\n');
    const std::string last =
        fmt::format("{}", fmt::join(std::span(lines).last(std::min(lines.size(), shown_build_lines)), "\n"));
    throw BuildFailed(std::string(trim(fmt::format("{}\nthe build of {} failed: {}\n{}", last, what, failed->failure,
                                                   advice_on_ignored(last, project_, folder)))));
  }

  for (const char* name : {"lib", "lib64"}) {
    if (fs::exists(folder.prefix / name)) search_first(environment, "LD_LIBRARY_PATH", folder.prefix / name);
  }
  last_build_ = std::chrono::system_clock::now();
  side.provenance.emplace(side_name(folder.top.filename() == "base" ? baseline_side : candidate_side), project_, folder,
                          started_, last_build_);
  const auto check = [this, &provenance = *side.provenance](const CommandResult& result, bool whole) {
    if (result.files.empty() && !warned_.test_and_set()) {
      request_.on_warning(
          "the gate cannot check that each side runs its own code; that takes seccomp on Linux 5.7 or later, and a "
          "command without sudo");
    }
    provenance.check(result, whole);
    return provenance.advice_on_absent(result.absent);
  };
  return {redirection.in_command(project_.command), folder.tree / project_.working, environment, folder.tree, check};
}

Environment Sides::prepare(const Side& side, Redirection& redirection) {
  const SideFolder& folder = side.folder;
  repository_.attach(side.sources, folder.tree);
  for (const fs::path& place : project_.shared) {
    // An older commit may track the place, or have a link on the way to it.
    const fs::path link = folder.tree / place;
    if (fs::exists(fs::symlink_status(link)) || fs::weakly_canonical(link) != link) continue;
    fs::create_directories(link.parent_path());
    fs::create_symlink(project_.top / place, link);
  }
  redirection.add(project_.top, folder.tree);
  for (const fs::path& tool : project_.tools) redirection.add(tool, tool);
  const fs::path python = pythons_->lay(folder, redirection);
  Environment environment = own_places(project_, folder, tools_, redirection);
  environment.merge(redirection.environment());
  environment["PWD"] = fs::weakly_canonical(folder.tree / project_.working);
  search_first(environment, "PATH", folder.top / "commands");
  if (!python.empty()) {
    environment["VIRTUAL_ENV"] = python;
    search_first(environment, "PATH", python / "bin");
  }
  search_first(environment, "PATH", folder.prefix / "bin");
  return environment;
}

/// The result of the step that failed, if any.
std::optional<CommandResult> Sides::run_build(const SideFolder& side, const std::string& build,
                                              Environment environment) {
  environment = with_ccache(std::move(environment), side);
  std::optional<CommandResult> failed = pythons_->install(side, environment);
  if (build.empty()) return failed;
  CommandResult result =
      tools_.run({"/bin/sh", "-c", "exec 2>&1\n" + build}, side.tree / project_.working, environment);
  if (!result.failure.empty()) return result;
  // The build may have made what the installation lacked.
  return failed ? pythons_->install(side, environment) : std::nullopt;
}

}  // namespace tftune
