#include "commands/with.hpp"

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "tune/llama/preload.hpp"

namespace tftune::app {

CLI::Option* WithLlama::add_to(CLI::App& parser, const char* help, const llama::CommandLine& flags) {
  flags_ = flags;
  parser.footer(fmt::format(R"(After --with, the flags that follow -- go to llama-bench:
  tftune {} --model model.gguf --with llama-bench --context 16Ki -- -ncmoe 99)",
                            parser.get_name()));
  return add_value(parser, "--with", program_, "LLAMA_BENCH", help);
}

bool WithLlama::is_given() const {
  if (program_.empty() && !flags_.empty()) reject("the words after -- are flags for llama-bench; name it with --with");
  return !program_.empty();
}

llama::BenchRequest WithLlama::request(const Selection& selection, const Workload& workload,
                                       const std::atomic<bool>* interrupted) const {
  if (!selection.threads.empty()) reject("--with cannot go with --threads; give llama-bench's own -t after --");
  llama::BenchRequest request{program_, workload.gguf, flags_, selection.context, interrupted};
  const llama::Options typed(flags_, true);
  std::string type = "f16";
  for (const auto& [attribute, names] : std::map<std::string, llama::Names>{{"cache", {"ctk", "cache-type-k"}},
                                                                            {"value_cache", {"ctv", "cache-type-v"}}}) {
    if (const auto given = selection.attributes.find(attribute);
        given != selection.attributes.end() && given->second != "same")
      type = given->second;
    if (type != "f16" && typed.find(names) == nullptr)
      request.flags.insert(request.flags.end(), {"-" + names[0], type});
  }
  return request;
}

Environment WithLlama::plugin() {
  Environment environment = llama::plugin_environment(llama::find_plugin(TFTUNE_INSTALLED_LIBRARIES));
  environment["TFTUNE_STRICT"] = "0";
  return environment;
}

}  // namespace tftune::app
