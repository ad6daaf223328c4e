#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // No test may see the profile of whoever runs it.
  unsetenv("TFTUNE_PROFILE");
  setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
  return doctest::Context(argc, argv).run();
}
