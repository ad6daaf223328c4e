#include "base/threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>
#include <vector>

#include "base/inherited_openmp.hpp"

namespace tftune {
namespace {

std::atomic<bool> forked{false};
/// libgomp keeps a pool of threads for each thread that has started a team. In a child, the thread that forked would
/// wait for ever on its pool, since fork() copies no other thread.
std::atomic<bool> pool_lost{false};
thread_local bool pool_ended = false;
thread_local int host_threads = 0;

/// Never destroyed, since a static Context may outlive it.
struct ForkSafeMutexes {
  static ForkSafeMutexes& all() {
    static auto* mutexes = new ForkSafeMutexes;
    return *mutexes;
  }
  static void lock_all() {
    all().guard.lock();
    for (std::mutex* mutex : all().members) mutex->lock();
  }
  static void unlock_all() {
    for (std::mutex* mutex : all().members) mutex->unlock();
    all().guard.unlock();
  }

  std::mutex guard;
  std::set<std::mutex*> members;
};

/// The thread that forked is the child's first.
bool own_pool_is_lost() { return pool_lost && gettid() == getpid(); }

/// False if it cannot. libgomp gives -1 inside a parallel region. LLVM's runtime gives 1 if it has nothing to end.
bool end_own_pool() { return !own_pool_is_lost() && omp_pause_resource_all(omp_pause_soft) >= 0; }

/// Ends this thread's idle pool, so that parent and child each start their own with their next team.
void before_fork() {
  pool_ended = end_own_pool();
  ForkSafeMutexes::lock_all();
}

void in_child() {
  ForkSafeMutexes::unlock_all();
  forked = true;
  pool_lost = !pool_ended;
}

// At load time: the host may use OpenMP and fork before it first calls the library.
[[maybe_unused]] const int fork_handler = [] {
  forked = pool_lost = may_have_inherited_openmp();
  return pthread_atfork(before_fork, ForkSafeMutexes::unlock_all, in_child);
}();

}  // namespace

bool alone_since_fork() {
  return forked.load(std::memory_order_relaxed) && (own_pool_is_lost() || omp_get_max_threads() == 1);
}

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(ForkSafeMutexes::all().guard);
  ForkSafeMutexes::all().members.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(ForkSafeMutexes::all().guard);
  ForkSafeMutexes::all().members.erase(this);
}

HostTeam::HostTeam(int threads) : outer_(std::exchange(host_threads, threads)) {}
HostTeam::~HostTeam() { host_threads = outer_; }
int host_team_size() { return host_threads; }

void end_idle_threads() { end_own_pool(); }
int thread_limit() { return omp_get_thread_limit(); }

std::set<int> bound_cpus() {
  std::set<int> cpus;
  for (int place = 0; omp_get_proc_bind() != omp_proc_bind_false && place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    cpus.insert(ids.begin(), ids.end());
  }
  return cpus;
}

}  // namespace tftune
