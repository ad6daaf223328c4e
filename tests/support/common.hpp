// What most suites need: contexts for every ISA, scratch folders, and a look at the error that a call throws.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>

#include "runtime/context.hpp"
#include "tftune/error.hpp"

namespace tftune::test {

/// Without a profile. Its thread budget may pass what the machine has, so that any machine tests teams of any size.
Context context_for(Isa isa, int threads = 3);

/// One context for each kernel ISA that this CPU runs.
const std::vector<Context>& context_per_isa();

bool can_run(Isa isa);

/// For a test case that not every machine can run. Its name starts with "needs SOMETHING:", from which CMakeLists.txt
/// makes a test of its own, so that CTest reports the skip.
inline doctest::skip needs(bool present) { return !present; }

/// The message of the Error that `call` throws; the test fails unless it throws one of this kind.
std::string error_of(const std::function<void()>& call, ErrorKind kind = ErrorKind::invalid_input);

/// For CHECK: a failure shows the whole text.
inline doctest::Contains containing(const char* part) { return doctest::Contains(part); }
inline doctest::String text(const std::string& value) { return value.c_str(); }

/// A folder that is removed, with what it holds, at the end of the scope.
class Folder {
 public:
  Folder();
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  /// Writes a file, and the folders that lead to it.
  std::filesystem::path write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tftune::test

#define CHECK_HAS(whole, part) CHECK(tftune::test::text(whole) == tftune::test::containing(part))
#define CHECK_REJECTS(call, part) CHECK_HAS(tftune::test::error_of([&] { static_cast<void>(call); }), part)
