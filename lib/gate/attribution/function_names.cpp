#include "gate/attribution/function_names.hpp"

#include <algorithm>
#include <regex>

#include "base/text.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {
namespace {

constexpr size_t longest_function_name = 120;

/// A side's debug information is left out if reading it takes longer.
constexpr double debug_information_seconds = 1.5;

struct SourceFunction {
  std::string symbol;
  bool inlined = false;
  bool in_library = false;  ///< Its source file says so.
};

/// At each place, the functions that were inlined there, with the innermost first.
using InlinedFunctions = std::map<CodePlace, std::vector<SourceFunction>>;

std::string base_name_of(const std::string& file) { return std::filesystem::path(file).filename(); }

bool is_python_file(const std::string& file) {
  static const std::regex names(R"((lib)?python[0-9.]*[dt]?(\.so.*)?)");
  return std::regex_match(base_name_of(file), names);
}

/// perf also writes "[unknown]" and "[vdso]" for a file.
bool is_runtime_file(const std::string& file) {
  static const std::regex names(
      R"((lib(c|m|mvec|pthread|stdc\+\+|c\+\+|c\+\+abi|gcc_s|std|[jt][ec]malloc\w*|mimalloc)|ld)[-.].*so.*|\[.*|)");
  return std::regex_match(base_name_of(file), names) || is_python_file(file);
}

bool is_library_source(const std::string& path) {
  static const std::regex folders(
      R"(^/usr/(include|lib|src/rustc)|/include/c\+\+/|/lib/(gcc|clang|rustlib)/|^/rustc?/)");
  return std::regex_search(path, folders);
}

/// Of C, C++, Rust and Go. Go's assembly routines have no package, and the name of an inlined lambda says nothing.
bool is_library_function(const std::string& name) {
  static const std::regex names(
      R"([<&*]*(mut )?(std|core|alloc|hashbrown)::|<&?(mut )?(\[?[A-Z]\]?|str|char|[iuf](\d+|size))( as (std|core|alloc)::|>)|)"
      R"(__|operator (new|delete)|operator\(\)$|.*@plt$|(mem(cpy|move|set|cmp)|malloc|free)$|)"
      R"((runtime|internal|bufio|bytes|container|encoding|fmt|io|maps|math|os|reflect|regexp|slices|sort|strconv|strings|)"
      R"(sync|syscall|time|unicode)[./]|type[.:]|(aeshash|cmp|count|index|indexbyte|memeq)body$|gcWriteBarrier)");
  return std::regex_search(name, names, std::regex_constants::match_continuous);
}

/// The arguments of templates are long, and may differ between the sides. Rust's <Type as Trait>::name stays.
std::string without_template_arguments(std::string_view name) {
  std::string kept;
  int depth = 0;
  for (size_t at = 0; at < name.size(); ++at) {
    const bool follows_name = !kept.empty() && (std::isalnum(static_cast<unsigned char>(kept.back())) != 0 ||
                                                kept.back() == '_' || kept.back() == ':');
    if (name[at] == '<' && (depth > 0 || (follows_name && !kept.ends_with("operator")))) {
      if (depth++ == 0 && kept.ends_with("::")) kept.resize(kept.size() - 2);
    } else if (depth == 0) {
      kept += name[at];
    } else if (name[at] == '>' && name[at - 1] != '-') {
      --depth;
    }
  }
  return kept;
}

/// Leaves out what a compiler adds to a function's clones and closures, and the folder of a Python function's file.
std::string plain_function_name(const std::string& demangled) {
  static const std::regex additions(
      R"(\(anonymous namespace\)::|\[abi:\w+\]|@@?[A-Z].*|::\{+(closure|lambda).*|\.func\d[.\d]*$|)"
      R"((\.(constprop|isra|part|cold|llvm|lto_priv|__uniq|abi0)\b(\.\d+)*)+$)");
  if (demangled.starts_with("py::")) {
    const size_t file = demangled.find(':', 4);
    return fmt::format("{} ({})", demangled.substr(4, file - 4), base_name_of(demangled.substr(file + 1)));
  }
  std::string name = without_template_arguments(demangled);
  // This also bounds the stack that a regular expression takes.
  if (name.size() > longest_function_name) name = name.substr(0, longest_function_name - 3) + "...";
  return std::regex_replace(name, additions, "");
}

/// perf's own demangling depends on how it was built, and lacks Rust's newer scheme. c++filt comes with the linker.
void fill_plain_names(std::map<std::string, std::string>& names, Perf& perf) {
  std::vector<std::string> symbols;
  symbols.reserve(names.size());
  for (const auto& name : names) symbols.push_back(name.first);
  const auto demangled = perf.filter({"c++filt", "--no-params", "--no-verbose"}, symbols, 10);
  const bool worked = demangled && demangled->size() == symbols.size();
  for (size_t index = 0; index < symbols.size(); ++index)
    names[symbols[index]] = plain_function_name(worked ? (*demangled)[index] : symbols[index]);
}

/// Empty if there is no debug information, or it takes too long.
InlinedFunctions inlined_functions(const std::set<CallStack>& stacks, Perf& perf) {
  std::map<std::string, std::set<CodePlace>> files;
  for (const CallStack& stack : stacks) {
    for (const CodePlace& place : stack) {
      if (!place.symbol.empty() && place.symbol.find_first_of(" \"'\\") == std::string::npos)
        files[place.file].insert(place);
    }
  }
  InlinedFunctions inlined;
  const double end = steady_seconds() + debug_information_seconds;
  for (const auto& [file, places] : files) {
    if (is_runtime_file(file) || file.ends_with(".map")) continue;
    std::vector<std::string> addresses;
    for (const CodePlace& place : places) addresses.push_back(place.symbol + place.offset);
    // As a file of arguments, since it would cut lines of input at 100 bytes.
    const auto lines =
        perf.filter({"addr2line", "--addresses", "--functions", "--inlines", "--exe=" + file, "@/dev/stdin"}, addresses,
                    end - steady_seconds());
    if (steady_seconds() >= end) return {};
    // An address, and then a name and a source line for each function. The last is the one that has the symbol.
    auto place = places.begin();
    for (size_t at = 1; lines && at + 2 < lines->size() && place != places.end(); at += 2) {
      if ((*lines)[at + 2].starts_with("0x")) {
        ++place;
        ++at;
      } else {
        inlined[*place].push_back({(*lines)[at], true, is_library_source((*lines)[at + 1])});
      }
    }
  }
  return inlined;
}

class StackReader {
 public:
  StackReader(const std::array<std::set<CallStack>, 2>& stacks, Perf& perf)
      : inlined_(inlined_functions(stacks[0], perf)) {
    InlinedFunctions others = inlined_.empty() ? InlinedFunctions{} : inlined_functions(stacks[1], perf);
    if (others.empty()) inlined_.clear();
    inlined_.merge(others);
    for (const auto& side : stacks) {
      for (const CallStack& stack : side) {
        for (const CodePlace& place : stack) {
          runtime_files_.try_emplace(place.file);
          for (const SourceFunction& function : functions_at(place)) names_.try_emplace(function.symbol);
        }
      }
    }
    fill_plain_names(names_, perf);
    for (auto& [file, is_runtime] : runtime_files_) is_runtime = is_runtime_file(file);
    for (const auto& [symbol, name] : names_) {
      if (!symbol.starts_with("py::") && is_library_function(name)) library_symbols_.insert(symbol);
    }
  }

  SampleOwner owner_of(const CallStack& stack) const {
    SampleOwner owner;
    for (const CodePlace& place : stack) {
      for (const SourceFunction& function : functions_at(place)) {
        const std::string name = place.symbol.empty() ? unnamed(place.file) : names_.at(function.symbol);
        if (function.in_library || runtime_files_.at(place.file) || library_symbols_.contains(function.symbol)) {
          if (owner.function.empty() && !place.symbol.empty() && !function.inlined) owner.callee = name;
        } else if (owner.function.empty()) {
          owner.function = name;
        } else if (name != owner.function) {
          owner.caller = name;
          return owner;
        }
      }
    }
    if (!owner.function.empty()) return owner;
    const auto collects = [](const CodePlace& one) {
      return one.symbol.starts_with("runtime.gc") || one.symbol.starts_with("runtime.bg");
    };
    if (std::ranges::any_of(stack, collects)) return {.function = go_collector, .is_library = true};
    const CodePlace& place = stack.front();
    return {.function = place.symbol.empty() ? unnamed(place.file) : names_.at(place.symbol),
            .is_library = true,
            .in_python = std::ranges::any_of(stack, is_python_file, &CodePlace::file)};
  }

 private:
  /// The two sides' programs may have different names.
  static std::string unnamed(const std::string& file) {
    std::string name = base_name_of(file);
    if (name.starts_with('[')) return name;
    if (is_python_file(file)) return "[Python]";
    const size_t suffix = name.find(".so");
    return suffix == std::string::npos ? unnamed_program : fmt::format("[{}.so]", name.substr(0, suffix));
  }

  std::vector<SourceFunction> functions_at(const CodePlace& place) const {
    const auto found = inlined_.find(place);
    std::vector<SourceFunction> functions = found == inlined_.end() ? std::vector<SourceFunction>{} : found->second;
    functions.push_back({place.symbol});
    return functions;
  }

  InlinedFunctions inlined_;
  std::map<std::string, std::string> names_;  ///< By symbol.
  std::map<std::string, bool> runtime_files_;
  std::set<std::string> library_symbols_;
};

}  // namespace

std::map<CallStack, SampleOwner> owners_of(const std::array<std::set<CallStack>, 2>& stacks, Perf& perf) {
  const StackReader reader(stacks, perf);
  std::map<CallStack, SampleOwner> owners;
  for (const auto& side : stacks) {
    for (const CallStack& stack : side) owners.emplace(stack, reader.owner_of(stack));
  }
  return owners;
}

}  // namespace tftune
