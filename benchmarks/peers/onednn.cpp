// oneDNN 3's matmul primitive, on weights as they lie or reordered once into the layout that it prefers.
#include <array>

#include "peer.hpp"

namespace tftune::peers {
namespace {

// Values of the enumerations and macros in dnnl_types.h.
constexpr int cpu_engine = 1;
constexpr int f32 = 3;
constexpr int any_order = 1;
constexpr int row_order = 3;
constexpr int column_order = 14;
constexpr int weights_query = 131;
constexpr int source_argument = 1;
constexpr int destination_argument = 17;
constexpr int weights_argument = 33;

struct Argument {
  int role;
  void* memory;
};

class OnednnTrial final : public FloatTrial {
 public:
  OnednnTrial(const Library& library, const Context& context, const Problem& problem)
      : FloatTrial(context, problem), library_(library) {}
  ~OnednnTrial() override {
    for (; !owned_.empty(); owned_.pop_back()) owned_.back().first(owned_.back().second);
  }

 private:
  /// Calls a constructor of the C API, and has the object destroyed with the trial.
  template <class... Args>
  void* make(const char* constructor, const char* destructor, Args... args) {
    void* object = nullptr;
    if (library_.call<int>(constructor, &object, args...) != 0) fail(ErrorKind::unavailable, "{} failed", constructor);
    return owned_.emplace_back(library_.function<int, void*>(destructor), object).second;
  }

  void* matrix(int64_t rows, int64_t columns, int order) {
    const std::array<int64_t, 12> dims{rows, columns};
    return make("dnnl_memory_desc_create_with_tag", "dnnl_memory_desc_destroy", 2, dims.data(), f32, order);
  }
  void* memory(const void* layout, void* data) {
    return make("dnnl_memory_create", "dnnl_memory_destroy", layout, engine_, data);
  }
  void* primitive(void* description) { return make("dnnl_primitive_create", "dnnl_primitive_destroy", description); }

  Product make_product(const std::string& variant) override {
    void* a_layout = matrix(m, k, row_order);
    void* c_layout = matrix(m, n, row_order);
    void* stored = matrix(k, n, variant == "plain" ? row_order : column_order);
    void* description = make("dnnl_matmul_primitive_desc_create", "dnnl_primitive_desc_destroy", engine_, a_layout,
                             variant == "packed" ? matrix(k, n, any_order) : stored, none, c_layout, none);
    const auto execute = library_.function<int, void*, void*, int, const Argument*>("dnnl_primitive_execute");
    std::vector<void*> weights(copies);
    for (int64_t copy = 0; copy < copies; ++copy) weights[copy] = memory(stored, b(copy));
    if (variant == "packed") {
      const void* preferred = library_.call<const void*>("dnnl_primitive_desc_query_md", description, weights_query, 0);
      void* reorder = primitive(make("dnnl_reorder_primitive_desc_create", "dnnl_primitive_desc_destroy", stored,
                                     engine_, preferred, engine_, none));
      for (void*& copy : weights) {
        void* data = packed_.emplace_back(library_.call<size_t>("dnnl_memory_desc_get_size", preferred)).as<void>();
        const std::array arguments{Argument{source_argument, copy},
                                   Argument{destination_argument, memory(preferred, data)}};
        execute(reorder, stream_, 2, arguments.data());
        copy = arguments[1].memory;
      }
    }
    // On a CPU with OpenMP a primitive has finished when this call returns.
    return [=, this, matmul = primitive(description), source = memory(a_layout, a()),
            result = memory(c_layout, c())](int64_t copy) {
      const std::array arguments{Argument{source_argument, source}, Argument{weights_argument, weights[copy]},
                                 Argument{destination_argument, result}};
      execute(matmul, stream_, 3, arguments.data());
    };
  }

  static constexpr const void* none = nullptr;
  const Library& library_;
  std::vector<std::pair<int (*)(void*), void*>> owned_;
  std::vector<Buffer> packed_;
  void* engine_ = make("dnnl_engine_create", "dnnl_engine_destroy", cpu_engine, size_t{0});
  void* stream_ = make("dnnl_stream_create", "dnnl_stream_destroy", engine_, 1U);
};

}  // namespace

std::unique_ptr<Trial> open_onednn(const Library& library, const Context& context, const Problem& problem) {
  return std::make_unique<OnednnTrial>(library, context, problem);
}

}  // namespace tftune::peers
