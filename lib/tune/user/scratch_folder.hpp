// A temporary folder for a spec's builds.
#pragma once

#include "base/file.hpp"

namespace tftune {

/// It is removed with this object. A process that is killed cannot do that, so each new folder first removes those that
/// no living process has locked.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace tftune
