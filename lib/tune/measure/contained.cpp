#include "tune/measure/contained.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "tune/measure/sampler.hpp"

namespace tftune {
namespace {

std::atomic<bool> told_to_end{false};

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", no_proc)) {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line, '\0');
    pid_t pid = 0;
    pid_t parent = 0;
    char state = 0;
    std::istringstream(line) >> pid;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (pid > 0 && parent == getpid()) children.push_back(pid);
  }
  return children;
}

/// A child that is killed hands its own children to this process, so this goes on until there are none.
void kill_children() {
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped > 0) continue;
    bool killed = false;
    for (const pid_t child : own_children()) killed |= kill(child, SIGKILL) == 0 && waitpid(child, nullptr, 0) == child;
    if (!killed) return;
  }
}

/// Whether any child is still running at the deadline.
bool children_outlast(double deadline) {
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped > 0) continue;
    if (steady_seconds() >= deadline || told_to_end) return true;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return false;
}

class Containment {
 public:
  Containment() {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    std::signal(SIGTERM, [](int /*signal*/) { told_to_end = true; });
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
  ~Containment() {
    kill_children();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGTERM, SIG_DFL);
    if (told_to_end) raise(SIGTERM);
  }
  Containment(const Containment&) = delete;
  Containment& operator=(const Containment&) = delete;
};

}  // namespace

CommandResult run_contained(const std::vector<std::string>& arguments, CommandOptions options) {
  const Containment containment;
  options.interrupted = &told_to_end;
  CommandResult result = run_command(arguments, options);
  // A helper process that ends just after its parent, as Python's do, takes nothing of note from the time.
  result.left_processes = children_outlast(steady_seconds() + std::min(0.1e-9 * result.wall_ns, 1.0));
  return result;
}

}  // namespace tftune
