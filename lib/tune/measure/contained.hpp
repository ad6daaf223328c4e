// Runs a command in a worker so that none of its processes outlives it, whatever becomes of the worker or the tuner.
#pragma once

#include "tune/measure/command.hpp"

namespace tftune {

/// As run_command, and then kills every child of this process, including adopted ones that left the command's process
/// group. SIGTERM, or the death of this process's parent, ends the command and then this process.
CommandResult run_contained(const std::vector<std::string>& arguments, CommandOptions options);

constexpr const char* left_processes_message =
    "it ended while processes that it had started were still running, so its time would leave out their work; make it "
    "wait for them (in /bin/sh, `&>` starts a command in the background: write `> FILE 2>&1`)";

}  // namespace tftune
