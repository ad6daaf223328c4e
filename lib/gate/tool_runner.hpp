// Runs git, builds and other tools, which take as long as they take, and whose output is needed byte for byte.
#pragma once

#include <cmath>
#include <fstream>

#include "tune/user/scratch_folder.hpp"
#include "tune/worker/worker_pool.hpp"

namespace tftune {

class ToolRunner {
 public:
  explicit ToolRunner(const WorkerOptions& workers) : workers_(workers) {}

  /// The result's `output` is whole. A bare program name is looked up in the PATH that the tool gets.
  CommandResult run(std::vector<std::string> arguments, const std::filesystem::path& folder = {},
                    const Environment& environment = {}, std::string_view input = {},
                    double timeout_seconds = INFINITY) {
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

 private:
  WorkerPool workers_;
  ScratchFolder scratch_;
};

}  // namespace tftune
