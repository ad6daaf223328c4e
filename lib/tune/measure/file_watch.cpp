#include "tune/measure/file_watch.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <future>

#include "base/text.hpp"

namespace tftune {
namespace {

/// After the path of an open come its flags, which say whether it reads or writes.
enum class FileUse { open, run, look, write };

struct WatchedCall {
  uint32_t number;
  size_t path_argument;
  bool has_folder;  ///< A folder's descriptor goes before the path.
  FileUse use;
};

constexpr WatchedCall watched_calls[] = {
#ifdef SYS_open
    {SYS_open, 0, false, FileUse::open},      {SYS_stat, 0, false, FileUse::look},
    {SYS_access, 0, false, FileUse::look},    {SYS_creat, 0, false, FileUse::write},
    {SYS_rename, 1, false, FileUse::write},   {SYS_link, 1, false, FileUse::write},
    {SYS_symlink, 1, false, FileUse::write},
#endif
#ifdef SYS_renameat
    {SYS_renameat, 3, true, FileUse::write},
#endif
    {SYS_openat, 1, true, FileUse::open},     {SYS_execve, 0, false, FileUse::run},
    {SYS_execveat, 1, true, FileUse::run},    {SYS_newfstatat, 1, true, FileUse::look},
    {SYS_statx, 1, true, FileUse::look},      {SYS_faccessat, 1, true, FileUse::look},
    {SYS_renameat2, 3, true, FileUse::write}, {SYS_linkat, 3, true, FileUse::write},
    {SYS_symlinkat, 2, true, FileUse::write}};

/// Filters this thread and what it starts. The result is invalid if the kernel refuses.
Descriptor listen_to_calls() {
  std::vector<sock_filter> filter{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)}};
  for (const WatchedCall& call : watched_calls) {
    filter.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, call.number});
    filter.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF});
  }
  filter.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  // The last flag makes Linux before 5.7 refuse. Some of those could hold a call, but not let it go on.
  constexpr auto flags =
      SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
  return Descriptor(static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program)));
}

/// The absolute path that a held call names.
std::filesystem::path path_of_call(const seccomp_notif& held, const WatchedCall& call) {
  const std::filesystem::path process = fmt::format("/proc/{}", held.pid);
  const Descriptor memory(open((process / "mem").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, PATH_MAX + 1> name{};
  if (pread(memory.get(), name.data(), PATH_MAX, static_cast<off_t>(held.data.args[call.path_argument])) <= 0)
    return {};
  // These would lead to this process's own files.
  const std::string_view text = name.data();
  if (text.starts_with("/proc/") || (text.starts_with("/dev/") && !text.starts_with("/dev/shm/"))) return {};
  const int folder = call.has_folder ? static_cast<int>(held.data.args[call.path_argument - 1]) : AT_FDCWD;
  std::error_code gone;
  const std::filesystem::path start =
      std::filesystem::read_symlink(process / (folder == AT_FDCWD ? "cwd" : fmt::format("fd/{}", folder)), gone);
  return name[0] != 0 && (name[0] == '/' || !gone) ? start / name.data() : "";
}

}  // namespace

pid_t FileWatch::start(const std::function<pid_t()>& spawn) {
  // A filter stays with its thread for good, so the program is started by a thread that then ends.
  std::promise<void> listening;
  auto spawned = std::async(std::launch::async, [&] {
    listener_ = listen_to_calls();
    listening.set_value();
    return spawn();
  });
  listening.get_future().wait();
  if (listener_.valid()) {
    server_ = std::jthread([this](const std::stop_token& stop) {
      for (pollfd wait{listener_.get(), POLLIN, 0}; !stop.stop_requested() && (wait.revents & POLLHUP) == 0;) {
        if (poll(&wait, 1, 20) > 0 && (wait.revents & POLLIN) != 0) answer_call();
      }
    });
  }
  return spawned.get();
}

void FileWatch::answer_call() {
  seccomp_notif held{};
  if (ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &held) != 0) return;
  ++calls_;
  const WatchedCall& call =
      *std::ranges::find(watched_calls, static_cast<uint32_t>(held.data.nr), &WatchedCall::number);
  std::error_code unreadable;
  const std::filesystem::path path = path_of_call(held, call);
  const std::filesystem::file_type type = std::filesystem::status(path, unreadable).type();
  const bool is_file = type == std::filesystem::file_type::regular;
  const bool is_absent = type == std::filesystem::file_type::not_found && !path.empty();
  if (call.use == FileUse::write ||
      (call.use == FileUse::open && (held.data.args[call.path_argument + 1] & (O_WRONLY | O_RDWR)) != 0)) {
    if (is_file || is_absent) written_.insert(std::filesystem::weakly_canonical(path, unreadable));
  } else if (is_absent) {
    absent_.insert(path.lexically_normal());
  } else if (is_file && call.use != FileUse::look) {
    files_[std::filesystem::canonical(path, unreadable)] |= call.use == FileUse::run;
  }
  seccomp_notif_resp reply{.id = held.id, .val = 0, .error = 0, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
  ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

void FileWatch::finish(CommandResult& result) {
  server_ = {};
  result.files = std::move(files_);
  result.absent = std::move(absent_);
  result.written = std::move(written_);
  result.waits = std::max<int64_t>(result.waits - calls_, 0);  // Each held call gave up the CPU.
}

}  // namespace tftune
