#include "gate/tool_runner.hpp"

#include <fstream>

#include "base/arithmetic.hpp"

namespace tftune {

CommandResult ToolRunner::run(std::vector<std::string> arguments, const std::filesystem::path& folder,
                              const Environment& environment, std::string_view input) {
  const std::filesystem::path streams = scratch_.path();
  if (!(std::ofstream(streams / "input") << input << std::flush)) fail_on_file("write", streams / "input");
  arguments.insert(arguments.begin(),
                   {"/bin/sh", "-c", R"(exec <"$1/input" >"$1/output"; shift; exec "$@")", "sh", streams});
  CommandResult result =
      workers_.run(arguments, {.folder = folder, .timeout_seconds = 1e6, .environment = environment});
  result.output = read_file(streams / "output", gibi);
  return result;
}

}  // namespace tftune
