// Other libraries' matrix products as Trials, so that a peer is timed and checked by the same worker as tftune is.
// The config {"variant": NAME} picks one of a peer's ways to run a problem; a way that does not apply throws.
#pragma once

#include <dlfcn.h>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::peers {

/// A shared library, kept open for the life of the process. Its own symbols come first, or a peer oneDNN would call
/// into the older one that tftune links, and fall back to reference code.
class Library {
 public:
  explicit Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_DEEPBIND)) {
    if (handle_ == nullptr) fail(ErrorKind::unavailable, "{}", dlerror());
  }

  bool has(const char* name) const { return dlsym(handle_, name) != nullptr; }

  /// The C function of that name, taken to have exactly the types of `Args`.
  template <class Result, class... Args>
  auto function(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) fail(ErrorKind::unavailable, "the library has no {}", name);
    return reinterpret_cast<Result (*)(Args...)>(symbol);
  }

  /// For set-up only: it looks the name up at every call.
  template <class Result, class... Args>
  Result call(const char* name, Args... args) const {
    return function<Result, Args...>(name)(args...);
  }

 private:
  void* handle_;
};

/// C = A * B in fp32, with as many copies of B as the problem's cache state asks for.
class FloatTrial : public Trial {
 public:
  FloatTrial(const Context& context, const Problem& problem);

  Timer prepare(const Config& config) override;
  std::optional<std::string> check(const Config& config) override;
  std::vector<Timer> bandwidth_probes() override { return {}; }

 protected:
  /// Runs the product on one copy of B. A variant named "plain" reads B as [k, n]; all others as [n, k].
  using Product = std::function<void(int64_t copy)>;
  virtual Product make_product(const std::string& variant) = 0;

  float* a() const { return a_.as<float>(); }
  float* b(int64_t copy) const { return b_.as<float>() + copy * n * k; }
  float* c() const { return c_.as<float>(); }

  const int m, n, k;
  const int64_t copies;

 private:
  const Product& product(const Config& config);

  Buffer a_, b_, c_;
  std::map<Config, Product> products_;
  int64_t turn_ = 0;
};

std::unique_ptr<Trial> open_blas(const Library& library, const Context& context, const Problem& problem);
std::unique_ptr<Trial> open_onednn(const Library& library, const Context& context, const Problem& problem);
std::unique_ptr<Trial> open_ggml(const Library& library, const Context& context, const Problem& problem);

}  // namespace tftune::peers
