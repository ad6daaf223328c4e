// Each function of tftune.h reaches the C++ call that it stands for, with its arguments in their places.
#include <thread>

#include "support/attention.hpp"
#include "support/gpu.hpp"
#include "tftune/tftune.h"
#include "tftune/tune.hpp"

namespace tftune::test {
namespace {

using FloatList = std::vector<float>;
using IndexList = std::vector<int64_t>;

/// Converts to the place for a new handle, and to the handle.
template <class Handle, void (*destroy)(Handle*)>
struct Owned {
  ~Owned() { destroy(handle); }
  operator Handle*() const { return handle; }
  operator Handle**() { return &handle; }
  Handle* handle = nullptr;
};
using CPlan = Owned<tftune_plan, tftune_plan_destroy>;
using CChoice = Owned<tftune_choice, tftune_choice_destroy>;
using CWeights = Owned<tftune_weights, tftune_weights_destroy>;
using CBuffer = Owned<tftune_buffer, tftune_buffer_destroy>;

void succeeds(tftune_status status) { REQUIRE_MESSAGE(status == TFTUNE_OK, text(tftune_last_error())); }

void refused(tftune_status status, const char* cause) {
  CHECK(status == TFTUNE_INVALID_INPUT);
  CHECK_HAS(tftune_last_error(), cause);
}

struct CContext : Owned<tftune_context, tftune_context_destroy> {
  explicit CContext(const tftune_context_options& options = without_profile()) {
    succeeds(tftune_context_create(&options, *this));
  }
  static tftune_context_options without_profile() {
    tftune_context_options options{};
    options.ignore_profile = true;
    return options;
  }
};

tftune_const_floats c_in(const FloatList& values) { return {values.data(), values.size()}; }
tftune_floats c_out(FloatList& values) { return {values.data(), values.size()}; }
tftune_integers c_list(const IndexList& values) { return {values.data(), values.size()}; }
tftune_layout c_dense(const IndexList& shape) { return {c_list(shape), {}}; }
tftune_const_bytes c_bytes_in(const auto& values) { return {values.data(), std::span(values).size_bytes()}; }
tftune_bytes c_bytes_out(auto& values) { return {values.data(), std::span(values).size_bytes()}; }

const FloatList two_by_three{1, 2, 3, 4, 5, 6};
const IndexList shape_2x3{2, 3}, shape_3{3}, swapped_axes{1, 0};

}  // namespace

TEST_SUITE("c_api") {
  TEST_CASE("a failure gives a status, a null handle and a message for its own thread") {
    CContext context;
    auto* plan = reinterpret_cast<tftune_plan*>(&context);
    refused(tftune_adam_create(context, -1, nullptr, &plan), "got -1");
    CHECK(plan == nullptr);
    std::thread([] { CHECK(*tftune_last_error() == '\0'); }).join();
    refused(tftune_adam_create(nullptr, 1, nullptr, &plan), "context must not be NULL");
    refused(tftune_adam_create(context, 1, nullptr, nullptr), "must not be NULL");
    refused(tftune_quantize("q1_0", {nullptr, 128}, {}), "an array of 128 elements must not be NULL");
    CPlan adam;
    succeeds(tftune_adam_create(context, 1, nullptr, adam));
    refused(tftune_permute_run(adam, {}, {}), "a plan from tftune_permute_create");
    tftune_gpu* gpu = nullptr;
    CHECK(tftune_gpu_create(context, "gpu:63", &gpu) == TFTUNE_UNAVAILABLE);
    CHECK(text(tftune_version()) == version());
  }

  TEST_CASE("a bad profile warns, or fails when strict") {
    std::string heard;
    tftune_context_options options{};
    options.profile_text = "{";
    options.on_warning = [](const char* message, void* data) { *static_cast<std::string*>(data) = message; };
    options.warning_data = &heard;
    CContext context(options);
    CHECK_HAS(heard, "the profile text");
    refused(tftune_context_load_profile(context, "/no/such/profile.json"), "/no/such/profile.json");
    options.strict = true;
    tftune_context* strict = nullptr;
    refused(tftune_context_create(&options, &strict), "the profile text");
  }

  TEST_CASE("a user's kernel is looked up") {
    const Folder folder;
    const auto file = folder.path() / "profile.json";
    tune({.name = "blur", .knobs = {{"tile", {8, 16}}, {"order", {"rows"}}}},
         {.shape = {{"n", {1000}}},
          .measure = [](const Config& config) { return 100.0 / std::get<int64_t>(config.at("tile")); },
          .output = file});
    CContext context;
    succeeds(tftune_context_load_profile(context, file.c_str()));
    const IndexList extents{1100};
    const tftune_dimension dimension{"n", c_list(extents)};
    const tftune_kernel_query query{"blur", &dimension, 1, nullptr, 0};
    CChoice choice;
    succeeds(tftune_look_up(context, &query, choice));
    CHECK(text(tftune_choice_source(choice)) == "nearest");
    CHECK(tftune_choice_integer(choice, "tile", -1) == 16);
    CHECK(tftune_choice_integer(choice, "order", -1) == -1);
    CHECK(text(tftune_choice_text(choice, "order", "")) == "rows");
    CHECK(tftune_choice_text(choice, "missing", nullptr) == nullptr);
  }

  TEST_CASE("products") {
    CContext context;
    tftune_gemm gemm{2, 2, 3, TFTUNE_PLAIN, TFTUNE_TRANSPOSED, 0, 0, 0, 0, 0, 0, 0};
    const tftune_knob knobs[] = {{"kc", 64, nullptr}, {"split", 0, "n"}};
    const tftune_plan_options options{knobs, 2, 1};
    CPlan plain, packed;
    succeeds(tftune_gemm_create(context, &gemm, &options, plain));
    FloatList c{1, 1, 1, 1};
    succeeds(tftune_gemm_run(plain, 2, c_in(two_by_three), c_in(two_by_three), 3, c_out(c), c_in({10, 20})));
    CHECK(c == FloatList{41, 87, 77, 177});
    refused(tftune_gemm_run(plain, 1, c_in({1}), c_in(two_by_three), 0, c_out(c), {}), "at least 6 elements");
    CChoice choice;
    succeeds(tftune_plan_choice(plain, choice));
    CHECK_HAS(tftune_choice_description(choice), "kc=64,split=n");

    CWeights weights;
    gemm.b = TFTUNE_PACKED;
    succeeds(tftune_weights_create(context, c_in(two_by_three), 2, 3, TFTUNE_TRANSPOSED, 0, weights));
    succeeds(tftune_gemm_create(context, &gemm, nullptr, packed));
    succeeds(tftune_gemm_run_packed(packed, 1, c_in(two_by_three), weights, 0, c_out(c), {}));
    CHECK(c == FloatList{14, 32, 32, 77});

    CPlan quantised;
    const tftune_matmul matmul{{"q1_0", 1, 128, 0, false}, 1, false, false, 0, 0, 0, false};
    const tftune_matmul_arrays arrays{};
    succeeds(tftune_matmul_create(context, &matmul, nullptr, quantised));
    refused(tftune_matmul_run(quantised, weights, &arrays, nullptr), "this call takes weights from");
  }

  TEST_CASE("matmul reads weights in place") {
    CContext context;
    FloatList values{1, 2}, y(1);
    const tftune_matmul matmul{{"f32", 1, 2, 0, true}, 1, false, false, 0, 0, 0, false};
    CWeights weights;
    CPlan plan;
    succeeds(tftune_weights_create_matmul(context, c_bytes_in(values), &matmul.weights, {}, weights));
    succeeds(tftune_matmul_create(context, &matmul, nullptr, plan));
    values[1] = 5;
    const FloatList x{10, 1};
    const tftune_matmul_arrays arrays{c_bytes_in(x), c_bytes_out(y), {}, nullptr, 0};
    succeeds(tftune_matmul_run(plan, weights, &arrays, nullptr));
    CHECK(y[0] == 15);
  }

  TEST_CASE("matmul routes rows to quantised experts, on its own threads or on a lent one") {
    CContext context;
    FloatList values(64, 127), y(2);
    std::fill_n(values.begin(), 32, -254);
    int64_t bytes = 0;
    succeeds(tftune_weights_bytes("Q8_0", 64, &bytes));
    std::vector<std::byte> blocks(bytes);
    succeeds(tftune_quantize("q8_0", c_in(values), c_bytes_out(blocks)));
    FloatList back(64);
    succeeds(tftune_dequantize("q8_0", c_bytes_in(blocks), c_out(back)));
    CHECK(back == values);
    const tftune_matmul matmul{{"q8_0", 1, 32, 2, false}, 1, false, false, 0, 0, 2, false};
    succeeds(tftune_weights_packed_bytes(context, &matmul.weights, &bytes));
    CHECK(bytes == 68);
    CWeights weights;
    CPlan plan;
    succeeds(tftune_weights_create_matmul(context, c_bytes_in(blocks), &matmul.weights, {}, weights));
    succeeds(tftune_matmul_create(context, &matmul, nullptr, plan));
    const FloatList x(32, 127), bias{1, 2};
    const int32_t routes[] = {1, 0};
    const tftune_matmul_arrays arrays{c_bytes_in(x), c_bytes_out(y), c_in(bias), routes, 2};
    succeeds(tftune_matmul_scratch_bytes(plan, &bytes));
    std::vector<std::byte> scratch(bytes);
    const tftune_lent_thread lent{0, 1, c_bytes_out(scratch), nullptr, nullptr};
    for (const tftune_lent_thread* thread : std::array<const tftune_lent_thread*, 2>{nullptr, &lent}) {
      std::ranges::fill(y, 0);
      succeeds(tftune_matmul_run(plan, weights, &arrays, thread));
      CHECK(y == FloatList{32 * 127 * 127 + 2, -32 * 127 * 254 + 1});
    }
    refused(tftune_quantize(nullptr, {}, {}), "the format must not be NULL");
    refused(tftune_gemm_run_packed(plan, 1, {}, weights, 0, {}, {}), "this call takes");
  }

  TEST_CASE("attention takes defaults for what is zero") {
    CContext context;
    tftune_attention attention{};
    attention.queries = attention.keys = attention.heads = 1;
    attention.head = 16;
    CPlan plan;
    succeeds(tftune_attention_create(context, &attention, nullptr, plan));
    // The two keys are 0 and 1 in f16, and are their own values.
    std::vector<uint16_t> cache(32, 0x3C00);
    std::fill_n(cache.begin(), 16, 0);
    FloatList q(16, 0.25F), y(16);
    tftune_attention_arrays arrays{};
    arrays.q = c_bytes_in(q);
    arrays.k = arrays.v = c_bytes_in(cache);
    arrays.y = c_bytes_out(y);
    arrays.keys = 2;
    succeeds(tftune_attention_run(plan, &arrays, nullptr));
    CHECK(y[15] == doctest::Approx(1 / (1 + std::exp(-1))).epsilon(0.01));
    arrays.keys = 3;
    refused(tftune_attention_run(plan, &arrays, nullptr), "attention: k ");
    refused(tftune_attention_run(plan, nullptr, nullptr), "arrays must not be NULL");
    CPlan other;
    refused(tftune_attention_create(context, nullptr, nullptr, other), "attention must not be NULL");
    succeeds(tftune_adam_create(context, 1, nullptr, other));
    refused(tftune_attention_run(other, &arrays, nullptr), "a plan from tftune_attention_create");
  }

  TEST_CASE("attention takes every option, on its own threads or on a lent one") {
    const AttentionCase one({.description = {5, 21, 6, 3, 64, 32, 2, "q8_0", "q4_0", "f16", "bf16", true},
                             .masking = Masking::biased,
                             .strided = true,
                             .listed = true,
                             .slopes = true,
                             .sinks = true,
                             .scale = 0.2F,
                             .soft_cap = 4});
    CContext context;
    const tftune_attention attention{5, 21, 6, 3, 64, 32, 2, "q8_0", "q4_0", "f16", "bf16", true};
    CPlan plan;
    succeeds(tftune_attention_create(context, &attention, nullptr, plan));
    int64_t bytes = 0;
    succeeds(tftune_attention_scratch_bytes(plan, 21, &bytes));
    std::vector<std::byte> scratch(bytes);
    const tftune_lent_thread lent{0, 1, c_bytes_out(scratch), nullptr, nullptr};
    for (const tftune_lent_thread* thread : std::array<const tftune_lent_thread*, 2>{nullptr, &lent}) {
      AttentionRows y = one.blank_y();
      AttentionArrays a = one.arrays(y);
      std::vector<tftune_attention_strides> strides;
      for (const AttentionStrides& given : {*a.q_strides, *a.k_strides, *a.v_strides, *a.y_strides, *a.mask_strides})
        strides.push_back({given.token, given.head, given.sequence});
      const tftune_attention_arrays arrays{c_bytes_in(a.q.bytes),
                                           c_bytes_in(a.k.bytes),
                                           c_bytes_in(a.v.bytes),
                                           c_bytes_out(a.y.bytes),
                                           a.keys,
                                           c_bytes_in(a.mask.bytes),
                                           &strides[0],
                                           &strides[1],
                                           &strides[2],
                                           &strides[3],
                                           &strides[4],
                                           0.2F,
                                           4,
                                           {a.slopes.data(), 6},
                                           {a.sinks.data(), 6},
                                           a.rows.data(),
                                           a.rows.size(),
                                           a.cache_rows};
      succeeds(tftune_attention_run(plan, &arrays, thread));
      CHECK(one.fault_in(y, true) == "");
    }
  }

  TEST_CASE("the optimizer steps as the plan does") {
    CContext context;
    tftune_adam_settings settings = tftune_adam_defaults();
    Owned<tftune_optimizer, tftune_optimizer_destroy> optimizer;
    int group = -1;
    int64_t handle = 0;
    succeeds(tftune_optimizer_create(context, nullptr, optimizer));
    succeeds(tftune_optimizer_add_group(optimizer, &settings, &group));
    succeeds(tftune_optimizer_add_tensor(optimizer, group, 2, &handle));
    settings.learning_rate = 0.5;
    succeeds(tftune_optimizer_set_settings(optimizer, group, &settings));

    FloatList expected{1, 2}, m{0.5F, 1}, v{2, 3}, parameters = expected, gradients{2, -4}, own_m(2), own_v(2);
    succeeds(tftune_optimizer_import_state(optimizer, handle, c_in(m), c_in(v), 4));
    CPlan plan;
    succeeds(tftune_adam_create(context, 2, nullptr, plan));
    succeeds(tftune_adam_run(plan, &settings, 5, c_out(expected), c_in({1, -2}), c_out(m), c_out(v)));
    CHECK(m[0] == doctest::Approx(0.55));
    const tftune_adam_tensor tensor{handle, c_out(parameters), c_out(gradients)};
    succeeds(tftune_optimizer_step(optimizer, &tensor, 1, 0.5, true));
    int64_t steps = 0;
    succeeds(tftune_optimizer_export_state(optimizer, handle, c_out(own_m), c_out(own_v), &steps));
    CHECK(std::tie(parameters, own_m, own_v) == std::tie(expected, m, v));
    CHECK(gradients == FloatList(2));
    CHECK(steps == 5);
    succeeds(tftune_optimizer_remove_tensor(optimizer, handle));
    CHECK(tftune_optimizer_step(optimizer, &tensor, 1, 1, false) == TFTUNE_INVALID_INPUT);
  }

  TEST_CASE("a step in mixed precision clips, and writes the copy") {
    CContext context;
    FloatList p{1, 2}, m(2), v(2);
    std::array<uint16_t, 2> g{0x4040, 0x4080}, copy{};  // 3 and 4
    tftune_adam_update update{
        tftune_adam_defaults(), 1,  "mixed_bf16",    c_bytes_out(p), {g.data(), 4}, c_bytes_out(m),
        c_bytes_out(v),         {}, {copy.data(), 4}};
    update.settings.learning_rate = 0.5;
    tftune_adam_step_options options{};
    options.max_norm = 1;
    double norm = 0;
    succeeds(tftune_adam_step(context, &update, 1, &options, nullptr, &norm));
    CHECK(norm == 5);
    CHECK(m[1] == doctest::Approx(0.08));
    CHECK(copy == std::array<uint16_t, 2>{0x3F00, 0x3FC0});
    update.precision = "half";
    refused(tftune_adam_step(context, &update, 1, nullptr, nullptr, nullptr),
            "one of f32, mixed_bf16, mixed_f16, bf16");
  }

  TEST_CASE("ops on tensors") {
    CContext context;
    const tftune_const_bytes operand = c_bytes_in(two_by_three);
    const IndexList zero{0}, one{1}, two{2}, row{1, 3}, pair{1, 2};
    FloatList out(6), part(2);
    CPlan binary, permute, gather, scatter, slice, update;

    const tftune_binary difference{"sub", nullptr, c_dense(shape_2x3), c_dense(shape_3), nullptr};
    succeeds(tftune_binary_create(context, &difference, nullptr, binary));
    succeeds(tftune_binary_run(binary, operand, operand, c_bytes_out(out)));
    CHECK(out == FloatList{0, 0, 0, 3, 3, 3});

    const tftune_permute transposition{0, c_dense(shape_2x3), c_list(swapped_axes)};
    succeeds(tftune_permute_create(context, &transposition, nullptr, permute));
    succeeds(tftune_permute_run(permute, operand, c_bytes_out(out)));
    CHECK(out == FloatList{1, 4, 2, 5, 3, 6});
    tftune_integers shape{};
    succeeds(tftune_plan_shape(permute, &shape));
    CHECK(IndexList(shape.values, shape.values + shape.count) == IndexList{3, 2});

    const tftune_gather rows{nullptr,      nullptr, c_dense(shape_2x3), c_dense(two), c_list(one), c_list(zero), {}, {},
                             c_list(zero), 1,       c_list(row),        nullptr};
    succeeds(tftune_gather_create(context, &rows, nullptr, gather));
    succeeds(tftune_gather_run(gather, operand, c_bytes_in(swapped_axes), c_bytes_out(out)));
    CHECK(out == FloatList{4, 5, 6, 1, 2, 3});

    const tftune_scatter products{"mul",        nullptr,
                                  nullptr,      c_dense(shape_2x3),
                                  c_dense(two), c_dense(shape_2x3),
                                  c_list(one),  c_list(zero),
                                  {},           {},
                                  c_list(zero), 1,
                                  false,        nullptr};
    succeeds(tftune_scatter_create(context, &products, nullptr, scatter));
    succeeds(tftune_scatter_run(scatter, operand, c_bytes_in(swapped_axes), operand, c_bytes_out(out)));
    CHECK(out == FloatList{4, 10, 18, 4, 10, 18});
    refused(tftune_plan_shape(scatter, &shape), "only the plans of");

    const tftune_dynamic_slice taken{nullptr, nullptr, c_dense(shape_2x3), c_list(pair), nullptr};
    succeeds(tftune_dynamic_slice_create(context, &taken, nullptr, slice));
    succeeds(tftune_dynamic_slice_run(slice, operand, c_bytes_in(pair), c_bytes_out(part)));
    CHECK(part == FloatList{5, 6});

    const tftune_dynamic_update_slice put{nullptr, nullptr, c_dense(shape_2x3), c_dense(pair), nullptr};
    succeeds(tftune_dynamic_update_slice_create(context, &put, nullptr, update));
    succeeds(
        tftune_dynamic_update_slice_run(update, operand, c_bytes_in(part), c_bytes_in(swapped_axes), c_bytes_out(out)));
    CHECK(out == FloatList{1, 2, 3, 5, 6, 6});
  }

  GPU_TEST_CASE("ops on a GPU, whose handles outlive their context") {
    Owned<tftune_gpu, tftune_gpu_destroy> gpu;
    succeeds(tftune_gpu_create(CContext(), test_gpu_name().c_str(), gpu));
    Owned<tftune_commands, tftune_commands_destroy> commands;
    CBuffer whole, parts[4];
    succeeds(tftune_commands_create(gpu, commands));
    succeeds(tftune_buffer_create(gpu, 128, whole));
    for (int index = 0; index < 4; ++index) succeeds(tftune_buffer_create_slice(whole, 32 * index, 24, parts[index]));
    auto& [parameters, gradients, m, v] = parts;
    succeeds(tftune_buffer_upload(gradients, c_bytes_in(two_by_three)));

    CPlan binary, permute, adam;
    const tftune_binary sum{nullptr, nullptr, c_dense(shape_2x3), c_dense(shape_2x3), nullptr};
    const tftune_permute transposition{4, c_dense(shape_2x3), c_list(swapped_axes)};
    const tftune_gpu_adam_typed_tensor tensor{parameters, gradients, m, v, nullptr, nullptr};
    tftune_adam_settings settings = tftune_adam_defaults();
    settings.learning_rate = 0.5;
    succeeds(tftune_gpu_binary_create(gpu, &sum, nullptr, binary));
    succeeds(tftune_gpu_permute_create(gpu, &transposition, nullptr, permute));
    succeeds(tftune_gpu_adam_create_typed(gpu, &tensor, 1, nullptr, nullptr, adam));
    succeeds(tftune_gpu_binary_record(binary, commands, gradients, gradients, m));
    succeeds(tftune_gpu_permute_record(permute, commands, m, parameters));
    succeeds(tftune_commands_fill(commands, m, 0));
    succeeds(tftune_commands_copy(commands, m, v));
    succeeds(tftune_gpu_adam_record_with(adam, commands, &settings, 1, nullptr, nullptr));
    succeeds(tftune_commands_submit(commands));
    succeeds(tftune_commands_wait(commands));
    succeeds(tftune_commands_reset(commands));
    FloatList out(6);
    succeeds(tftune_buffer_download(parameters, c_bytes_out(out)));
    for (int index = 0; index < 6; ++index) {
      CHECK(out[index] == doctest::Approx(FloatList{2, 8, 4, 10, 6, 12}[index] - 0.5));
    }

    tftune_adam_step_options options{};
    options.max_norm = 1;
    Owned<tftune_buffer, tftune_buffer_destroy> norm;
    succeeds(tftune_buffer_create(gpu, 4, norm));
    succeeds(tftune_gpu_adam_record_with(adam, commands, &settings, 2, &options, norm));
    succeeds(tftune_commands_submit(commands));
    succeeds(tftune_commands_wait(commands));
    FloatList measured(1);
    succeeds(tftune_buffer_download(norm, c_bytes_out(measured)));
    CHECK(measured[0] == doctest::Approx(std::sqrt(91)));
    CPlan mixed;
    refused(tftune_gpu_adam_create_typed(gpu, &tensor, 1, "mixed_bf16", nullptr, mixed), "gradients must have 6");
  }
}

}  // namespace tftune::test
