// Notes the files that a program and its descendants run, read or write, and those that they look for in vain.
//
// The kernel holds each such call until this process has looked at it (seccomp's user notification). That needs no
// root, sees static programs and scripts as well, and leaves ptrace to debuggers and sanitizers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <thread>

#include "base/file.hpp"
#include "tune/measure/command.hpp"

namespace tftune {

class FileWatch {
 public:
  /// Calls `spawn`, and watches the program that it starts. That program cannot gain privileges, as sudo would.
  pid_t start(const std::function<pid_t()>& spawn);

  /// Fills in what was seen. A process that is left can open no file afterwards.
  void finish(CommandResult& result);

 private:
  void answer_call();

  Descriptor listener_;
  std::map<std::string, bool> files_;
  std::set<std::string> absent_, written_;
  int64_t calls_ = 0;
  std::jthread server_;
};

}  // namespace tftune
