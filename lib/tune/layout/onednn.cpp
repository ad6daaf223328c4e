#include "tune/layout/onednn.hpp"

#include "base/fail.hpp"

#ifdef TFTUNE_ONEDNN

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "tune/layout/parameters.hpp"

namespace tftune {
namespace {

using DnnlTag = dnnl::memory::format_tag;

/// oneDNN takes its team's size from OpenMP, when it makes a primitive and when it runs one.
class OpenMpTeam {
 public:
  explicit OpenMpTeam(int threads) { omp_set_num_threads(threads); }
  ~OpenMpTeam() { omp_set_num_threads(before_); }
  OpenMpTeam(const OpenMpTeam&) = delete;
  OpenMpTeam& operator=(const OpenMpTeam&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::memory::desc dnnl_floats(const std::vector<int64_t>& dims, DnnlTag tag) {
  return {dims, dnnl::memory::data_type::f32, tag};
}

DnnlTag tag_of(const std::string& layout) {
  static const std::map<std::string, DnnlTag> tags{
      {"NCHW", DnnlTag::nchw},       {"NHWC", DnnlTag::nhwc}, {"CHWN", DnnlTag::chwn}, {"nChw8c", DnnlTag::nChw8c},
      {"nChw16c", DnnlTag::nChw16c}, {"BSF", DnnlTag::abc},   {"SBF", DnnlTag::bac}};
  return tags.at(layout);
}

dnnl::memory::desc weights_in(const LayerDescription& layer, bool any_order) {
  std::vector dims{layer.outputs / layer.groups, layer.dims[1] / layer.groups, layer.kernel, layer.kernel};
  if (layer.groups > 1) dims.insert(dims.begin(), layer.groups);
  return dnnl_floats(dims, any_order ? DnnlTag::any : layer.groups > 1 ? DnnlTag::goihw : DnnlTag::oihw);
}

// Version 3 makes a primitive's description in one step, and names a destination where 2 took the source's.
#if DNNL_VERSION_MAJOR >= 3
template <class Primitive, class... Args>
dnnl::primitive_desc for_inference(const Args&... args) {
  return typename Primitive::primitive_desc(cpu_engine(), dnnl::prop_kind::forward_inference, args...);
}
#define TFTUNE_SINCE_ONEDNN_3(argument) argument,
using DnnlPooling = dnnl::pooling_forward;
#else
template <class Primitive, class... Args>
dnnl::primitive_desc for_inference(const Args&... args) {
  return typename Primitive::primitive_desc(typename Primitive::desc(dnnl::prop_kind::forward_inference, args...),
                                            cpu_engine());
}
#define TFTUNE_SINCE_ONEDNN_3(argument)
using DnnlPooling = dnnl::pooling_v2_forward;
#endif

/// Throws dnnl::error if no implementation takes it.
dnnl::primitive_desc describe_primitive(const LayerDescription& layer, const std::string& layout) {
  using dnnl::algorithm;
  using Flags = dnnl::normalization_flags;
  using Pair = dnnl::memory::dims;
  const auto in = dnnl_floats(layer.dims, tag_of(input_layout(layer, layout)));
  const auto out = dnnl_floats(output_dims(layer), tag_of(layout));
  const Pair strides(2, layer.stride);
  const Pair padding(2, padding_of(layer));
  switch (layer.op) {
    case LayerKind::conv2d:
      return for_inference<dnnl::convolution_forward>(algorithm::convolution_direct, in, weights_in(layer, true),
                                                      dnnl_floats({layer.outputs}, DnnlTag::a), out, strides, padding,
                                                      padding);
    case LayerKind::pooling:
      return for_inference<DnnlPooling>(
          layer.function == "max" ? algorithm::pooling_max : algorithm::pooling_avg_include_padding, in, out, strides,
          Pair(2, layer.kernel), Pair(2, 0), padding, padding);
    case LayerKind::batch_norm:
      return for_inference<dnnl::batch_normalization_forward>(
          in, TFTUNE_SINCE_ONEDNN_3(out) norm_epsilon, Flags::use_global_stats | Flags::use_scale | Flags::use_shift);
    case LayerKind::layer_norm:
      return for_inference<dnnl::layer_normalization_forward>(in, TFTUNE_SINCE_ONEDNN_3(out) norm_epsilon,
                                                              Flags::use_scale | Flags::use_shift);
    case LayerKind::attention: {
      const auto scores = dnnl_floats({layer.heads * layer.dims[1], layer.dims[1]}, DnnlTag::ab);
      return for_inference<dnnl::softmax_forward>(TFTUNE_SINCE_ONEDNN_3(algorithm::softmax_accurate) scores,
                                                  TFTUNE_SINCE_ONEDNN_3(scores) 1);
    }
    default:
      return for_inference<dnnl::eltwise_forward>(
          layer.function == "relu" ? algorithm::eltwise_relu : algorithm::eltwise_gelu_erf, in,
          TFTUNE_SINCE_ONEDNN_3(out) 0.0F, 0.0F);
  }
}

class OnednnLayer {
 public:
  OnednnLayer(const LayerDescription& layer, const std::string& layout, int threads) : threads_(threads) {
    const OpenMpTeam team(threads);
    const dnnl::primitive_desc description = describe_primitive(layer, layout);
    primitive_ = dnnl::primitive(description);
    arguments_ = {{DNNL_ARG_SRC, {description.src_desc(0), cpu_engine(), DNNL_MEMORY_NONE}},
                  {DNNL_ARG_DST, {description.dst_desc(0), cpu_engine(), DNNL_MEMORY_NONE}}};
    const auto add_vector = [&](int role, LayerParameter parameter) {
      arguments_[role] =
          hold(dnnl_floats({parameter_count(layer, parameter)}, DnnlTag::a), parameter_values(layer, parameter));
    };
    if (layer.op == LayerKind::conv2d) {
      add_vector(DNNL_ARG_BIAS, LayerParameter::bias);
      // Weights are reordered once, as a runtime does when it loads a model.
      const Buffer values = parameter_values(layer, LayerParameter::weights);
      dnnl::memory plain(weights_in(layer, false), cpu_engine(), values.as<void>());
      const dnnl::memory::desc wanted = description.weights_desc(0);
      dnnl::memory& weights = arguments_[DNNL_ARG_WEIGHTS] = hold(wanted, Buffer(wanted.get_size()));
      dnnl::reorder(plain, weights).execute(stream_, plain, weights);
      stream_.wait();
    }
    if (layer.op == LayerKind::batch_norm || layer.op == LayerKind::layer_norm) {
      add_vector(DNNL_ARG_SCALE, LayerParameter::scale);
      add_vector(DNNL_ARG_SHIFT, LayerParameter::bias);
    }
    if (layer.op == LayerKind::batch_norm) {
      add_vector(DNNL_ARG_MEAN, LayerParameter::mean);
      add_vector(DNNL_ARG_VARIANCE, LayerParameter::variance);
    }
  }

  void run(const float* in, float* out) {
    const OpenMpTeam team(threads_);
    arguments_[DNNL_ARG_SRC].set_data_handle(const_cast<float*>(in));
    arguments_[DNNL_ARG_DST].set_data_handle(out);
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }

 private:
  dnnl::memory hold(const dnnl::memory::desc& layout, Buffer values) {
    return {layout, cpu_engine(), held_.emplace_back(std::move(values)).as<void>()};
  }

  int threads_;
  std::vector<Buffer> held_;
  dnnl::stream stream_{cpu_engine()};
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

}  // namespace

std::string onednn_name() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
}

std::optional<std::string> why_no_onednn_kernel(const LayerDescription& layer, const std::string& layout) {
  const std::string what = fmt::format("this {} in {}", to_string(layer.op), layout);
  try {
    const std::string implementation = describe_primitive(layer, layout).impl_info_str();
    if (implementation.find("ref") == std::string::npos) return std::nullopt;
    return fmt::format("{} has only a reference kernel ({}) for {}", onednn_name(), implementation, what);
  } catch (const dnnl::error& error) {
    return fmt::format("{} has no kernel for {}: {}", onednn_name(), what, error.what());
  }
}

LayerCall onednn_layer(const LayerDescription& layer, const std::string& layout, int threads) try {
  return [made = std::make_shared<OnednnLayer>(layer, layout, threads)](const float* in, float* out) {
    made->run(in, out);
  };
} catch (const dnnl::error& error) {
  fail(error.status == dnnl_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::unavailable, "oneDNN: {}",
       error.what());
}

}  // namespace tftune

#else

namespace tftune {

std::string onednn_name() { return "oneDNN"; }

std::optional<std::string> why_no_onednn_kernel(const LayerDescription& layer, const std::string& /*layout*/) {
  return fmt::format("timing this {} needs oneDNN, and this tftune was built without it (TFTUNE_ONEDNN)",
                     to_string(layer.op));
}

LayerCall onednn_layer(const LayerDescription& layer, const std::string& layout, int /*threads*/) {
  fail(ErrorKind::unavailable, "{}", why_no_onednn_kernel(layer, layout).value_or(""));
}

}  // namespace tftune

#endif
