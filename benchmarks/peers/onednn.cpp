// oneDNN 3's matmul primitive, on weights as they lie or reordered once into the layout that it prefers, and its
// reorder primitive as a permute.
#include <array>

#include "ops/matmul/tune/tunable.hpp"
#include "ops/permute/problem.hpp"
#include "ops/permute/tune/trials.hpp"
#include "peer.hpp"

namespace tftune::peers {
namespace {

// Values of the enumerations and macros in dnnl_types.h.
constexpr int cpu_engine = 1;
constexpr int bf16 = 2;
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

constexpr const void* none = nullptr;

/// Makes objects of the C API, and destroys them with itself.
class Onednn {
 public:
  explicit Onednn(const Library& library) : library(library) {}
  ~Onednn() {
    for (; !owned_.empty(); owned_.pop_back()) owned_.back().first(owned_.back().second);
  }

 private:
  std::vector<std::pair<int (*)(void*), void*>> owned_;

 protected:
  template <class... Args>
  void* make(const char* constructor, const char* destructor, Args... args) {
    void* object = nullptr;
    if (library.call<int>(constructor, &object, args...) != 0) fail(ErrorKind::unavailable, "{} failed", constructor);
    return owned_.emplace_back(library.function<int, void*>(destructor), object).second;
  }

  void* memory(const void* layout, void* data) {
    return make("dnnl_memory_create", "dnnl_memory_destroy", layout, engine, data);
  }
  void* primitive(void* description) { return make("dnnl_primitive_create", "dnnl_primitive_destroy", description); }
  void* reorder(const void* from, const void* to) {
    return primitive(
        make("dnnl_reorder_primitive_desc_create", "dnnl_primitive_desc_destroy", from, engine, to, engine, none));
  }

  /// On a CPU with OpenMP a primitive has finished when this returns.
  void execute(void* primitive, std::initializer_list<Argument> arguments) const {
    execute_(primitive, stream_, static_cast<int>(arguments.size()), arguments.begin());
  }

  const Library& library;
  void* engine = make("dnnl_engine_create", "dnnl_engine_destroy", cpu_engine, size_t{0});

 private:
  void* stream_ = make("dnnl_stream_create", "dnnl_stream_destroy", engine, 1U);
  int (*execute_)(void*, void*, int, const Argument*) =
      library.function<int, void*, void*, int, const Argument*>("dnnl_primitive_execute");
};

/// Products whose three matrices have one type.
class OnednnProducts : protected Onednn {
 protected:
  using Onednn::Onednn;

  /// `b` has each copy of the weights, and the result takes the index of one.
  std::function<void(int64_t)> matmul_on(const Problem& problem, const std::string& variant, const void* a,
                                         std::vector<void*> b, void* c) {
    const int64_t m = dimension(problem, "m"), n = dimension(problem, "n"), k = dimension(problem, "k");
    const auto matrix = [&](int64_t rows, int64_t columns, int order) {
      const std::array<int64_t, 12> dims{rows, columns};
      return make("dnnl_memory_desc_create_with_tag", "dnnl_memory_desc_destroy", 2, dims.data(),
                  problem.dtype == "bf16" ? bf16 : f32, order);
    };
    void* a_layout = matrix(m, k, row_order);
    void* c_layout = matrix(m, n, row_order);
    void* stored = matrix(k, n, variant == "plain" ? row_order : column_order);
    void* description = make("dnnl_matmul_primitive_desc_create", "dnnl_primitive_desc_destroy", engine, a_layout,
                             variant == "packed" ? matrix(k, n, any_order) : stored, none, c_layout, none);
    for (void*& copy : b) copy = memory(stored, copy);
    if (variant == "packed") {
      const void* preferred = library.call<const void*>("dnnl_primitive_desc_query_md", description, weights_query, 0);
      void* pack = reorder(stored, preferred);
      for (void*& copy : b) {
        void* data = packed_.emplace_back(library.call<size_t>("dnnl_memory_desc_get_size", preferred)).as<void>();
        void* packed = memory(preferred, data);
        execute(pack, {{source_argument, copy}, {destination_argument, packed}});
        copy = packed;
      }
    }
    return [=, this, matmul = primitive(description), source = memory(a_layout, const_cast<void*>(a)),
            result = memory(c_layout, c)](int64_t copy) {
      execute(matmul, {{source_argument, source}, {weights_argument, b[copy]}, {destination_argument, result}});
    };
  }

 private:
  std::vector<Buffer> packed_;
};

class OnednnProductTrial final : public FloatTrial, OnednnProducts {
 public:
  OnednnProductTrial(const Library& library, const Context& context, const Problem& problem)
      : FloatTrial(context, problem), OnednnProducts(library), gemm_(problem) {}

 private:
  Product make_product(const std::string& variant) override {
    std::vector<void*> weights(copies);
    for (int64_t copy = 0; copy < copies; ++copy) weights[copy] = b(copy);
    return matmul_on(gemm_, variant, a(), weights, c());
  }

  Problem gemm_;
};

/// For bf16 weights, which it packs, and bf16 arrays.
class OnednnMatmulTrial final : public PackedProductTrial, OnednnProducts {
 public:
  OnednnMatmulTrial(const Library& library, const Context& its_context, const Problem& its_problem)
      : PackedProductTrial(its_context, its_problem), OnednnProducts(library) {}

 private:
  Run plan(const Config& /*config*/) override { return run_; }

  Run run_ = matmul_on(problem, "packed", x().data(), std::vector<void*>(copies, const_cast<std::byte*>(blocks.data())),
                       y().data());
};

/// For hot problems in f32.
class OnednnPermuteTrial final : public Trial, Onednn {
 public:
  OnednnPermuteTrial(const Library& library, const Context& context, const Problem& problem)
      : Onednn(library),
        description_(permute_description(problem)),
        operands_(context, problem, static_cast<int64_t>(permute_bytes(problem) / 2)) {
    // oneDNN knows an image's layouts by name when its axes are given as N, C, H, W, which is the input's order if the
    // channels move last and else the output's.
    TensorLayout from = checked_layout(description_.in, "in");
    TensorLayout to = checked_layout({PermuteShape(description_).source.shape}, "out");
    if (description_.axes.back() == 1) {
      const std::vector<int64_t> strides = to.strides;
      to.shape = from.shape;
      for (size_t axis = 0; axis < strides.size(); ++axis) to.strides[description_.axes[axis]] = strides[axis];
    } else {
      from = PermuteShape(description_).source;
    }
    run_ = [this, permute = reorder(strided(from), strided(to)),
            in = memory(strided(from), const_cast<std::byte*>(pair_.in.data())),
            out = memory(strided(to), pair_.out.data())] {
      execute(permute, {{source_argument, in}, {destination_argument, out}});
    };
  }

  Timer prepare(const Config& /*config*/) override { return wall_timer(run_); }
  std::optional<std::string> check(const Config& /*config*/) override {
    return check_permuted(description_, pair_, run_);
  }
  std::vector<Timer> bandwidth_probes() override { return {}; }

 private:
  void* strided(const TensorLayout& layout) {
    return make("dnnl_memory_desc_create_with_strides", "dnnl_memory_desc_destroy",
                static_cast<int>(layout.shape.size()), layout.shape.data(), f32, layout.strides.data());
  }

  PermuteDescription description_;
  CopyOperands operands_;
  CopyOperands::Pair pair_ = operands_.next();
  std::function<void()> run_;
};

}  // namespace

std::unique_ptr<Trial> open_onednn(const Library& library, const Context& context, const Problem& problem) {
  if (problem.op == "permute") return std::make_unique<OnednnPermuteTrial>(library, context, problem);
  if (problem.op == "matmul") return std::make_unique<OnednnMatmulTrial>(library, context, problem);
  return std::make_unique<OnednnProductTrial>(library, context, problem);
}

}  // namespace tftune::peers
