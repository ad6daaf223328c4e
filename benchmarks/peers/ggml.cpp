// ggml's Q1_0 product. A sample's calls form one graph, as a model's layers do, so its set-up is not charged to each.
// The check holds ggml to tftune's own reference, and its quantiser to tftune's bytes.
#include <cmath>

#include "ops/gemm_q1/tune/reference.hpp"
#include "peer.hpp"
#include "tftune/gemm_q1.hpp"

namespace tftune::peers {
namespace {

constexpr int ggml_f32 = 0;
constexpr int ggml_q1_0 = 41;

struct PoolParameters {
  size_t bytes;
  void* memory;
  bool no_data;
};

class GgmlTrial final : public Trial {
 public:
  GgmlTrial(const Library& library, const Context& context, const Problem& problem)
      : library_(library),
        m_(dimension(problem, "m")),
        n_(dimension(problem, "n")),
        k_(dimension(problem, "k")),
        blocks_(random_q1_blocks(n_, k_)),
        weights_(rotation_copies(context.cpu(), problem, blocks_.size())),
        memory_(std::ssize(weights_) * (std::ssize(blocks_) + kibi) + 4 * m_ * k_ + mebi),
        pool_(library.call<void*>("ggml_init",
                                  PoolParameters{static_cast<size_t>(memory_.bytes()), memory_.as<void>(), false})),
        x_(library.call<void*>("ggml_new_tensor_2d", pool_, ggml_f32, k_, m_)),
        backend_(library.call<void*>("ggml_backend_cpu_init")) {
    library.call<void>("ggml_backend_cpu_set_n_threads", backend_, problem.threads);
    fill_random(x(), 1);
    for (void*& copy : weights_) {
      copy = library.call<void*>("ggml_new_tensor_2d", pool_, ggml_q1_0, k_, n_);
      std::ranges::copy(blocks_, library.call<std::byte*>("ggml_get_data", copy));
    }
  }
  ~GgmlTrial() override {
    free_backend_(backend_);
    free_pool_(pool_);
  }

  Timer prepare(const Config& /*config*/) override {
    return [this](int64_t calls) { return run(calls); };
  }

  std::optional<std::string> check(const Config& /*config*/) override {
    std::fill_n(y_.as<float>(), m_ * n_, NAN);
    run(1);
    for (const int64_t place : sample_indices(m_ * n_, 64)) {
      const auto [sum, tolerance] = q1_reference(x().subspan(place / n_ * k_, k_), &blocks_[place % n_ * q1_bytes(k_)]);
      const float got = y_.as<float>()[place];
      if (!(std::abs(got - sum) <= tolerance)) return fmt::format("element {} is {}, not {}", place, got, sum);
    }
    std::vector<std::byte> ours(q1_bytes(m_ * k_));
    std::vector<std::byte> theirs(ours.size());
    quantize_q1(x(), ours);
    library_.call<void>("quantize_row_q1_0_ref", x().data(), theirs.data(), m_ * k_);
    return ours == theirs ? std::nullopt : std::optional<std::string>("ggml quantises to other bytes than tftune");
  }

  std::vector<Timer> bandwidth_probes() override { return {}; }

 private:
  std::span<float> x() const { return {library_.call<float*>("ggml_get_data", x_), static_cast<size_t>(m_ * k_)}; }

  double run(int64_t calls) {
    const size_t bytes = mebi + 2 * kibi * calls;
    void* nodes = library_.call<void*>("ggml_init", PoolParameters{bytes, nullptr, true});
    void* graph = library_.call<void*>("ggml_new_graph_custom", nodes, static_cast<size_t>(2 * calls + 8), false);
    void* output =
        library_.call<void*>("ggml_backend_cpu_buffer_from_ptr", y_.as<void>(), static_cast<size_t>(y_.bytes()));
    for (int64_t call = 0; call < calls; ++call) {
      void* product = library_.call<void*>("ggml_mul_mat", nodes, weights_[turn_++ % weights_.size()], x_);
      library_.call<int>("ggml_backend_tensor_alloc", output, product, y_.as<void>());
      library_.call<void>("ggml_build_forward_expand", graph, product);
    }
    const auto compute = library_.function<int, void*, void*>("ggml_backend_graph_compute");
    const double nanoseconds = wall_timer([&] { compute(backend_, graph); })(1);
    library_.call<void>("ggml_backend_buffer_free", output);
    free_pool_(nodes);
    return nanoseconds;
  }

  const Library& library_;
  void (*free_pool_)(void*) = library_.function<void, void*>("ggml_free");
  void (*free_backend_)(void*) = library_.function<void, void*>("ggml_backend_free");
  int64_t m_, n_, k_;
  std::vector<std::byte> blocks_;
  std::vector<void*> weights_;
  Buffer memory_;
  Buffer y_{4 * m_ * n_};
  void* pool_;
  void* x_;
  void* backend_;
  size_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Trial> open_ggml(const Library& library, const Context& context, const Problem& problem) {
  return std::make_unique<GgmlTrial>(library, context, problem);
}

}  // namespace tftune::peers
