// Outside test data, which TFTUNE_TEST_DATA points to. A test that needs it is skipped without it.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>

namespace tftune::test {

inline std::filesystem::path test_data() {
  const char* folder = std::getenv("TFTUNE_TEST_DATA");
  return folder != nullptr ? folder : "";
}

}  // namespace tftune::test
