// Turns what the user asked for (ops, shapes, a model, a recording) into the jobs that `bench` and `tune` run.
#pragma once

#include <filesystem>

#include "runtime/devices.hpp"
#include "tune/user/spec_tunable.hpp"
#include "tune/workload/job.hpp"

namespace tftune {

/// Whatever is left empty has a default.
struct Selection {
  std::vector<std::string> ops{};
  std::vector<Shape> shapes{};
  std::string dtype{};
  std::map<std::string, std::string> attributes{};
  std::string device{};  ///< "cpu", "gpu" or "gpu:N"; for a spec also "cuda" or "cuda:N".
  std::vector<int> threads{};
  std::optional<CacheState> cache{};

  std::filesystem::path model{};
  std::vector<int64_t> batches{};
  std::string purpose{};  ///< "inference" or "training".
  int64_t context = 0;    ///< The tokens that the model's context grows to.

  std::filesystem::path recording{};
  std::filesystem::path spec{};
  KeptBuilds kept_builds = KeptBuilds::none;
};

/// Checks everything that can be checked without running a kernel. If the jobs are `to_run`, a shape that the user
/// typed must fit in memory; a model's or a recording's is timed on a slice.
Workload select_workload(const Devices& devices, const Selection& selection, bool to_run = true);

}  // namespace tftune
