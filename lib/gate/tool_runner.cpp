#include "gate/tool_runner.hpp"

#include <fstream>

namespace tftune {

CommandResult ToolRunner::run(std::vector<std::string> arguments, const std::filesystem::path& folder,
                              const Environment& environment, std::string_view input, double timeout_seconds) {
  const CommandOptions options{.folder = folder,
                               .timeout_seconds = std::min(timeout_seconds, 1e6),  // JSON has no infinity.
                               .keep_output = true,
                               .environment = environment,
                               .input_file = scratch_.path() / "input",
                               .output_file = scratch_.path() / "output"};
  if (!(std::ofstream(options.input_file) << input << std::flush)) fail_on_file("write", options.input_file);
  arguments.insert(arguments.begin(), {"/bin/sh", "-c", R"(exec "$@")", "sh"});
  return workers_.run(arguments, options);
}

}  // namespace tftune
