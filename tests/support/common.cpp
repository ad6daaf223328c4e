#include "support/common.hpp"

#include <fstream>

namespace tftune::test {

Context context_for(Isa isa, int threads) {
  Machine machine{.cpu = detect_cpu()};
  limit_isa(machine.cpu, isa);
  Context context({.use_profile = false, .machine = machine});
  devices_of(context).threads = threads;
  return context;
}

const std::vector<Context>& context_per_isa() {
  static const std::vector<Context> contexts = [] {
    std::vector<Context> made;
    for (const Isa isa : {Isa::portable, Isa::neon, Isa::avx2, Isa::avx512}) {
      if (can_run(isa)) made.push_back(context_for(isa));
    }
    return made;
  }();
  return contexts;
}

bool can_run(Isa isa) {
  CpuInfo host{.isa = detect_extensions()};
  limit_isa(host, isa);
  return kernel_isa(host) == isa;
}

std::string error_of(const std::function<void()>& call, ErrorKind kind) {
  try {
    call();
  } catch (const Error& error) {
    CHECK_MESSAGE(error.kind() == kind, std::string(error.what()));
    return error.what();
  }
  FAIL_CHECK("no error was thrown");
  return "";
}

Folder::Folder() {
  std::string name = std::filesystem::temp_directory_path() / "tftune-test-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Folder::write(const std::string& name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace tftune::test
