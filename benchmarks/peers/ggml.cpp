// ggml's products with weights in GGUF's formats. A sample's calls form one graph, as a model's layers do, so its
// set-up is not charged to each. The variants are llama.cpp's two settings: "repack" gives the weights to the first of
// the CPU's extra buffer types that takes them, and "plain" leaves them as they are. ik_llama.cpp's ggml works too.
#include <sys/mman.h>

#include <cmath>

#include "ops/matmul/op.hpp"
#include "ops/matmul/tune/reference.hpp"
#include "peer.hpp"

namespace tftune::peers {
namespace {

constexpr int ggml_f32 = 0;
constexpr int ggml_i32 = 26;

struct PoolParameters {
  size_t bytes;
  void* memory;
  bool no_data;
};

using Owned = std::unique_ptr<void, void (*)(void*)>;

class GgmlTrial final : public Trial {
 public:
  GgmlTrial(const Library& library, const Context& context, const Problem& problem)
      : library_(library),
        format_(format_of(problem)),
        m_(dimension(problem, "m")),
        n_(dimension(problem, "n")),
        k_(dimension(problem, "k")),
        experts_(dimension(problem, "batch")),
        blocks_(random_blocks(format_, experts_ * n_, k_)),
        copies_(rotation_copies(context.cpu(), problem, blocks_.size())) {
    // It logs each tensor that it repacks.
    if (library.has("ggml_log_set"))
      library.call<void>(
          "ggml_log_set", +[](int, const char*, void*) {}, nullptr);
    library.call<void>("ggml_backend_cpu_set_n_threads", backend_.get(), problem.threads);
    fill_random({x_memory_.as<float>(), static_cast<size_t>(x_memory_.bytes() / 4)}, 1);
    for (int64_t row = 0; row < m_ * experts_; ++row)
      routes_memory_.as<int32_t>()[row] = static_cast<int32_t>(row % experts_);
    place(x_, x_memory_);
    place(routes_, routes_memory_);
  }

  Timer prepare(const Config& config) override {
    return [this, &copies = weights(config)](int64_t calls) { return run(copies, calls); };
  }

  /// Peers round their activations in several ways, each of which costs far less than this check allows.
  std::optional<std::string> check(const Config& config) override {
    std::fill_n(y_.as<float>(), y_.bytes() / 4, NAN);
    run(weights(config), 1);
    double errors = 0;
    double sizes = 0;
    for (const int64_t place : sample_indices(y_.bytes() / 4, 64)) {
      const int64_t row = place / n_;
      const double sum = reference_sum(format_, {x_memory_.as<float>() + row * k_, static_cast<size_t>(k_)},
                                       &blocks_[stored_bytes(format_, (row % experts_ * n_ + place % n_) * k_)])
                             .sum;
      errors += std::pow(y_.as<float>()[place] - sum, 2);
      sizes += sum * sum;
    }
    if (errors <= 0.03 * 0.03 * sizes) return std::nullopt;
    return fmt::format("the RMS error is {:.3g} of the result", std::sqrt(errors / sizes));
  }

  std::vector<Timer> bandwidth_probes() override { return {}; }

 private:
  Owned own(void* object, const char* destructor) const { return {object, library_.function<void, void*>(destructor)}; }
  Owned new_pool(int64_t tensors) const {
    return own(library_.call<void*>("ggml_init",
                                    PoolParameters{static_cast<size_t>(mebi + 2 * kibi * tensors), nullptr, true}),
               "ggml_free");
  }
  void* tensor(int type, int64_t inner, int64_t middle, int64_t outer) const {
    return library_.call<void*>("ggml_new_tensor_3d", pool_.get(), type, inner, middle, outer);
  }
  void* product(void* pool, void* weights) const {
    return experts_ > 1 ? library_.call<void*>("ggml_mul_mat_id", pool, weights, x_, routes_)
                        : library_.call<void*>("ggml_mul_mat", pool, weights, x_);
  }

  void* wrap(const Buffer& memory) {
    void* buffer = library_.call<void*>("ggml_backend_cpu_buffer_from_ptr", memory.as<void>(),
                                        static_cast<size_t>(memory.bytes()));
    return buffers_.emplace_back(own(buffer, "ggml_backend_buffer_free")).get();
  }
  void place(void* tensor, const Buffer& memory) {
    library_.call<void>("ggml_backend_tensor_alloc", wrap(memory), tensor, memory.as<void>());
  }

  /// The CPU's extra buffer types, and a null after the last.
  void* const* extra_types(void* device) const {
    void* found =
        library_.call<void*>("ggml_backend_reg_get_proc_address", library_.call<void*>("ggml_backend_cpu_reg"),
                             "ggml_backend_dev_get_extra_bufts");
    return reinterpret_cast<void* const* (*)(void*)>(found)(device);
  }

  /// Null if no extra buffer type takes this product.
  void* repacked_weights() {
    void* device = library_.call<void*>("ggml_backend_get_device", backend_.get());
    for (void* const* type = extra_types(device); *type != nullptr; ++type) {
      void* weights = tensor(format_.gguf_type, k_, n_, experts_);
      const auto bytes = library_.call<size_t>("ggml_backend_buft_get_alloc_size", *type, weights);
      Owned buffer =
          own(library_.call<void*>("ggml_backend_buft_alloc_buffer", *type, bytes), "ggml_backend_buffer_free");
      auto* base = library_.call<std::byte*>("ggml_backend_buffer_get_base", buffer.get());
      // It gets huge pages, as the other sides have.
      madvise(base - reinterpret_cast<uintptr_t>(base) % (4 * kibi), bytes, MADV_HUGEPAGE);
      library_.call<void>("ggml_backend_tensor_alloc", buffer.get(), weights, base);
      if (!library_.call<bool>("ggml_backend_dev_supports_op", device, product(pool_.get(), weights))) continue;
      buffers_.push_back(std::move(buffer));
      return weights;
    }
    return nullptr;
  }

  const std::vector<void*>& weights(const Config& config) {
    const bool repack = text_knob(config, "variant") == "repack";
    const bool in_place = library_.has("iqk_repack_tensor");
    std::vector<void*>& copies = weights_[repack ? 1 : 0];
    for (bool offered = repack && !in_place; std::ssize(copies) < copies_;) {
      void* copy = offered ? repacked_weights() : nullptr;
      offered = copy != nullptr;
      if (!offered)
        place(copy = tensor(format_.gguf_type, k_, n_, experts_), memory_.emplace_back(std::ssize(blocks_)));
      library_.call<void>("ggml_backend_tensor_set", copy, blocks_.data(), size_t{0}, blocks_.size());
      if (repack && in_place) library_.call<void>("iqk_repack_tensor", copy);
      copies.push_back(copy);
    }
    return copies;
  }

  double run(const std::vector<void*>& copies, int64_t calls) {
    const Owned nodes = new_pool(calls);
    void* graph = library_.call<void*>("ggml_new_graph_custom", nodes.get(), static_cast<size_t>(2 * calls + 8), false);
    for (int64_t call = 0; call < calls; ++call) {
      void* node = product(nodes.get(), copies[turn_++ % copies.size()]);
      library_.call<void>("ggml_backend_tensor_alloc", output_, node, y_.as<void>());
      library_.call<void>("ggml_build_forward_expand", graph, node);
    }
    const auto compute = library_.function<int, void*, void*>("ggml_backend_graph_compute");
    return wall_timer([&] { compute(backend_.get(), graph); })(1);
  }

  const Library& library_;
  const Format& format_;
  int64_t m_, n_, k_, experts_;
  std::vector<std::byte> blocks_;
  int64_t copies_;
  Buffer x_memory_{4 * m_ * experts_ * k_};
  Buffer routes_memory_{4 * m_ * experts_};
  Buffer y_{4 * m_ * experts_ * n_};
  std::vector<Buffer> memory_;
  Owned pool_ = new_pool(4 * copies_);
  Owned backend_ = own(library_.call<void*>("ggml_backend_cpu_init"), "ggml_backend_free");
  std::vector<Owned> buffers_;
  void* x_ = experts_ > 1 ? tensor(ggml_f32, k_, experts_, m_) : tensor(ggml_f32, k_, m_, 1);
  void* routes_ = tensor(ggml_i32, experts_, m_, 1);
  void* output_ = wrap(y_);
  std::array<std::vector<void*>, 2> weights_;
  size_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Trial> open_ggml(const Library& library, const Context& context, const Problem& problem) {
  return std::make_unique<GgmlTrial>(library, context, problem);
}

}  // namespace tftune::peers
