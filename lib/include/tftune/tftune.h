/* The runtime for C99 and for other languages. Each call mirrors one of the C++ headers, which give the semantics.
 *
 * A call that can fail returns a status, and tftune_last_error() says why. A `create` call sets its last argument to a
 * new handle, or to NULL. Handles may be destroyed in any order, and destroying NULL does nothing. No pointer is kept
 * after a call returns, except the context's callback and its data. Structs that are all zero ask for the defaults.
 * Threads may share every handle but an optimizer and a list of commands. */
#ifndef TFTUNE_TFTUNE_H
#define TFTUNE_TFTUNE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C */

typedef enum tftune_status {
  TFTUNE_OK = 0,
  TFTUNE_INVALID_INPUT = 1,
  TFTUNE_OUT_OF_MEMORY = 2,
  TFTUNE_UNAVAILABLE = 3, /* The machine lacks a Vulkan loader, a GPU or a device feature. */
  TFTUNE_DEVICE_LOST = 4,
  TFTUNE_SYSTEM = 5
} tftune_status;

/* The message of the calling thread's last failure, valid until its next one; "" if there was none. */
const char* tftune_last_error(void);

const char* tftune_version(void);

typedef struct tftune_context tftune_context;
typedef struct tftune_choice tftune_choice;
typedef struct tftune_plan tftune_plan;
typedef struct tftune_weights tftune_weights;
typedef struct tftune_optimizer tftune_optimizer;
typedef struct tftune_gpu tftune_gpu;
typedef struct tftune_buffer tftune_buffer;
typedef struct tftune_commands tftune_commands;

/* Arrays carry their lengths, in elements, so that calls can check them. */
typedef struct tftune_integers {
  const int64_t* values;
  size_t count;
} tftune_integers;

typedef struct tftune_floats {
  float* values;
  size_t count;
} tftune_floats;

typedef struct tftune_const_floats {
  const float* values;
  size_t count;
} tftune_const_floats;

typedef struct tftune_const_bytes {
  const void* values;
  size_t count;
} tftune_const_bytes;

typedef struct tftune_bytes {
  void* values;
  size_t count;
} tftune_bytes;

/* Contexts and configs: context.hpp, user_kernel.hpp */

typedef struct tftune_context_options {
  const char* profile;      /* A file. Without it or a text: TFTUNE_PROFILE, the user's, or the installed ones. */
  const char* profile_text; /* A profile's JSON. */
  bool ignore_profile;
  bool strict; /* Fail instead of warning if the profile is bad or for other hardware. */
  int threads; /* 0 is all that the process may use. */
  void (*on_warning)(const char* message, void* data);
  void* warning_data;
} tftune_context_options;

/* `options` may be NULL, here and for plans. */
tftune_status tftune_context_create(const tftune_context_options* options, tftune_context** context);
void tftune_context_destroy(tftune_context* context);

/* Plans that exist keep their configs. A profile that cannot be read fails, and changes nothing. */
tftune_status tftune_context_load_profile(tftune_context* context, const char* file);

typedef struct tftune_knob {
  const char* name;
  int64_t integer;
  const char* text; /* A text knob's value; if NULL, `integer` is the value. */
} tftune_knob;

typedef struct tftune_plan_options {
  const tftune_knob* knobs; /* They replace the looked-up ones. */
  size_t knob_count;
  int threads; /* Lowers the context's budget. */
} tftune_plan_options;

typedef struct tftune_dimension {
  const char* name;
  tftune_integers extents;
} tftune_dimension;

typedef struct tftune_kernel_query {
  const char* name;
  const tftune_dimension* shape;
  size_t dimension_count;
  const char* device; /* NULL is "cpu". */
  int revision;
} tftune_kernel_query;

/* The config of a kernel of the user's own. Without an entry near the shape, it has no knobs. */
tftune_status tftune_look_up(const tftune_context* context, const tftune_kernel_query* query, tftune_choice** choice);
tftune_status tftune_plan_choice(const tftune_plan* plan, tftune_choice** choice);
void tftune_choice_destroy(tftune_choice* choice);

/* The texts live as long as the choice. The source is "exact", "nearest", "default" or "override". The description,
 * for a log, has the problem, the config and the reason. A knob that is missing, or of the other type, gives
 * `fallback`. */
const char* tftune_choice_source(const tftune_choice* choice);
const char* tftune_choice_description(const tftune_choice* choice);
int64_t tftune_choice_integer(const tftune_choice* choice, const char* knob, int64_t fallback);
const char* tftune_choice_text(const tftune_choice* choice, const char* knob, const char* fallback);

void tftune_plan_destroy(tftune_plan* plan);

/* Matrix products: gemm.hpp */

typedef enum tftune_form { TFTUNE_PLAIN = 0, TFTUNE_TRANSPOSED = 1, TFTUNE_PACKED = 2 } tftune_form;

typedef struct tftune_gemm {
  int64_t m, n, k;
  tftune_form a, b;
  int64_t lda, ldb, ldc;
  int64_t batch;                        /* 0 is one product. */
  int64_t stride_a, stride_b, stride_c; /* As given: 0 is one matrix for the whole batch. */
} tftune_gemm;

tftune_status tftune_weights_create(const tftune_context* context, tftune_const_floats b, int64_t n, int64_t k,
                                    tftune_form form, int64_t ldb, tftune_weights** weights);
void tftune_weights_destroy(tftune_weights* weights);

/* C = alpha * A * B + beta * C + bias. The bias has n values, or none. */
tftune_status tftune_gemm_create(const tftune_context* context, const tftune_gemm* gemm,
                                 const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_gemm_run(const tftune_plan* plan, float alpha, tftune_const_floats a, tftune_const_floats b,
                              float beta, tftune_floats c, tftune_const_floats bias);
tftune_status tftune_gemm_run_packed(const tftune_plan* plan, float alpha, tftune_const_floats a,
                                     const tftune_weights* b, float beta, tftune_floats c, tftune_const_floats bias);

/* Products with weights in GGUF's formats: matmul.hpp. A format is a name such as "q4_k". */

typedef struct tftune_weights_description {
  const char* format;
  int64_t n, k;
  int64_t experts; /* 0 is one matrix. */
  bool in_place;   /* Nothing is copied, and the data must outlive the weights. */
} tftune_weights_description;

tftune_status tftune_weights_bytes(const char* format, int64_t weights, int64_t* bytes);
tftune_status tftune_quantize(const char* format, tftune_const_floats weights, tftune_bytes blocks);
tftune_status tftune_dequantize(const char* format, tftune_const_bytes blocks, tftune_floats weights);

/* `storage` is empty, or the caller's memory for the packed copy: tftune_weights_packed_bytes, at a multiple of 64. */
tftune_status tftune_weights_create_matmul(const tftune_context* context, tftune_const_bytes data,
                                           const tftune_weights_description* description, tftune_bytes storage,
                                           tftune_weights** weights);
tftune_status tftune_weights_packed_bytes(const tftune_context* context, const tftune_weights_description* description,
                                          int64_t* bytes);

typedef struct tftune_matmul {
  tftune_weights_description weights;
  int64_t m;
  bool x_bf16, y_bf16; /* Else fp32. */
  int64_t ldx, ldy;
  int64_t experts_used;
  bool x_per_route;
} tftune_matmul;

typedef struct tftune_matmul_arrays {
  tftune_const_bytes x;
  tftune_bytes y;
  tftune_const_floats bias;
  const int32_t* routes;
  size_t route_count;
} tftune_matmul_arrays;

typedef struct tftune_lent_thread {
  int index, count;
  tftune_bytes scratch; /* Of the size that the plan asks for, and the same for all threads. */
  void (*barrier)(void* data);
  void* barrier_data;
} tftune_lent_thread;

tftune_status tftune_matmul_create(const tftune_context* context, const tftune_matmul* matmul,
                                   const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_matmul_scratch_bytes(const tftune_plan* plan, int64_t* bytes);

/* If `thread` is NULL, the call runs on tftune's own threads. */
tftune_status tftune_matmul_run(const tftune_plan* plan, const tftune_weights* w, const tftune_matmul_arrays* arrays,
                                const tftune_lent_thread* thread);

/* Attention: attention.hpp. A type is a name such as "bf16" or "q8_0". */

typedef struct tftune_attention {
  int64_t queries;
  int64_t keys; /* The config is chosen for this many. The plan runs on any number. */
  int64_t heads, kv_heads;
  int64_t head, value_head;
  int64_t sequences;       /* 0 is one. */
  const char* cache;       /* The type of K. NULL is "f16". */
  const char* value_cache; /* NULL is the same. */
  const char* dtype;       /* Of Q and Y. NULL is "f32". */
  const char* mask;        /* Its type. NULL is no mask. */
  bool mask_per_head;
} tftune_attention;

/* In bytes, and as given: in an input, 0 repeats a row. */
typedef struct tftune_attention_strides {
  int64_t token, head, sequence;
} tftune_attention_strides;

typedef struct tftune_attention_arrays {
  tftune_const_bytes q, k, v;
  tftune_bytes y;
  int64_t keys; /* Of this call, and as given: with 0, Y gets zeros. */
  tftune_const_bytes mask;
  const tftune_attention_strides *q_strides, *k_strides, *v_strides, *y_strides, *mask_strides; /* NULL is dense. */
  float scale; /* 0 is 1 / sqrt(head). */
  float soft_cap;
  tftune_const_floats slopes, sinks;
  const int32_t* rows;
  size_t row_count;
  int64_t cache_rows;
} tftune_attention_arrays;

tftune_status tftune_attention_create(const tftune_context* context, const tftune_attention* attention,
                                      const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_attention_scratch_bytes(const tftune_plan* plan, int64_t keys, int64_t* bytes);

/* If `thread` is NULL, the call runs on tftune's own threads. */
tftune_status tftune_attention_run(const tftune_plan* plan, const tftune_attention_arrays* arrays,
                                   const tftune_lent_thread* thread);

/* Adam: adam.hpp */

typedef struct tftune_adam_settings {
  double learning_rate, beta1, beta2, epsilon, weight_decay;
  bool decoupled_decay;
  bool maximize;
} tftune_adam_settings;

/* PyTorch's default settings. Unlike other structs, an all-zero tftune_adam_settings does not mean the defaults. */
tftune_adam_settings tftune_adam_defaults(void);

tftune_status tftune_adam_create(const tftune_context* context, int64_t size, const tftune_plan_options* options,
                                 tftune_plan** plan);
tftune_status tftune_adam_run(const tftune_plan* plan, const tftune_adam_settings* settings, int64_t step,
                              tftune_floats parameters, tftune_const_floats gradients, tftune_floats m,
                              tftune_floats v);

typedef struct tftune_adam_update {
  tftune_adam_settings settings;
  int64_t step;
  const char* precision; /* "f32", "mixed_bf16", "mixed_f16" or "bf16". NULL is "f32". */
  tftune_bytes parameters, gradients, m, v;
  tftune_bytes max_v, copy; /* These may be empty. */
} tftune_adam_update;

typedef struct tftune_adam_step_options {
  double gradient_scale; /* 0 is 1. */
  bool zero_gradients;
  double max_norm;
  uint64_t seed;
  bool follow_copy;
} tftune_adam_step_options;

/* The last three may be NULL. With max_norm, a norm that is not finite means that the step was skipped. */
tftune_status tftune_adam_step(const tftune_context* context, const tftune_adam_update* updates, size_t count,
                               const tftune_adam_step_options* step_options, const tftune_plan_options* options,
                               double* gradient_norm);

typedef struct tftune_adam_tensor {
  int64_t handle;
  tftune_floats parameters;
  tftune_floats gradients;
} tftune_adam_tensor;

tftune_status tftune_optimizer_create(const tftune_context* context, const tftune_plan_options* options,
                                      tftune_optimizer** optimizer);
void tftune_optimizer_destroy(tftune_optimizer* optimizer);
tftune_status tftune_optimizer_add_group(tftune_optimizer* optimizer, const tftune_adam_settings* settings, int* group);
tftune_status tftune_optimizer_set_settings(tftune_optimizer* optimizer, int group,
                                            const tftune_adam_settings* settings);
tftune_status tftune_optimizer_add_tensor(tftune_optimizer* optimizer, int group, int64_t size, int64_t* handle);
tftune_status tftune_optimizer_remove_tensor(tftune_optimizer* optimizer, int64_t handle);
tftune_status tftune_optimizer_step(tftune_optimizer* optimizer, const tftune_adam_tensor* tensors, size_t count,
                                    double gradient_scale, bool zero_gradients);
tftune_status tftune_optimizer_export_state(const tftune_optimizer* optimizer, int64_t handle, tftune_floats m,
                                            tftune_floats v, int64_t* steps);
tftune_status tftune_optimizer_import_state(tftune_optimizer* optimizer, int64_t handle, tftune_const_floats m,
                                            tftune_const_floats v, int64_t steps);

/* Ops on tensors: binary.hpp, permute.hpp, indexing.hpp. Types ("f32", "i64"), functions ("add") and combiners go by
 * the names that the command line has for them. NULL is "f32" for data, "i64" for indices, and "add". */

typedef struct tftune_layout {
  tftune_integers shape;
  tftune_integers strides; /* In elements. Empty means dense. */
} tftune_layout;

typedef struct tftune_binary {
  const char* function;
  const char* dtype;
  tftune_layout a, b;
  const tftune_layout* out; /* NULL, here and below, is the C++ header's default. */
} tftune_binary;

typedef struct tftune_permute {
  int element_bytes; /* 0 is 4. */
  tftune_layout in;
  tftune_integers axes;
} tftune_permute;

typedef struct tftune_gather {
  const char* dtype;
  const char* index_dtype;
  tftune_layout operand, indices;
  tftune_integers offset_dims, collapsed_slice_dims, operand_batching_dims, start_indices_batching_dims;
  tftune_integers start_index_map;
  int64_t index_vector_dim;
  tftune_integers slice_sizes;
  const tftune_layout* out;
} tftune_gather;

typedef struct tftune_scatter {
  const char* combiner;
  const char* dtype;
  const char* index_dtype;
  tftune_layout operand, indices, updates;
  tftune_integers update_window_dims, inserted_window_dims, input_batching_dims, scatter_indices_batching_dims;
  tftune_integers scatter_dims_to_operand_dims;
  int64_t index_vector_dim;
  bool clamp;
  const tftune_layout* out;
} tftune_scatter;

typedef struct tftune_dynamic_slice {
  const char* dtype;
  const char* index_dtype;
  tftune_layout operand;
  tftune_integers slice_sizes;
  const tftune_layout* out;
} tftune_dynamic_slice;

typedef struct tftune_dynamic_update_slice {
  const char* dtype;
  const char* index_dtype;
  tftune_layout operand, update;
  const tftune_layout* out;
} tftune_dynamic_update_slice;

tftune_status tftune_binary_create(const tftune_context* context, const tftune_binary* binary,
                                   const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_permute_create(const tftune_context* context, const tftune_permute* permute,
                                    const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_gather_create(const tftune_context* context, const tftune_gather* gather,
                                   const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_scatter_create(const tftune_context* context, const tftune_scatter* scatter,
                                    const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_dynamic_slice_create(const tftune_context* context, const tftune_dynamic_slice* slice,
                                          const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_dynamic_update_slice_create(const tftune_context* context,
                                                 const tftune_dynamic_update_slice* update,
                                                 const tftune_plan_options* options, tftune_plan** plan);

tftune_status tftune_binary_run(const tftune_plan* plan, tftune_const_bytes a, tftune_const_bytes b, tftune_bytes out);
tftune_status tftune_permute_run(const tftune_plan* plan, tftune_const_bytes in, tftune_bytes out);
tftune_status tftune_gather_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes indices,
                                tftune_bytes out);
tftune_status tftune_scatter_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes indices,
                                 tftune_const_bytes updates, tftune_bytes out);
tftune_status tftune_dynamic_slice_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes starts,
                                       tftune_bytes out);
tftune_status tftune_dynamic_update_slice_run(const tftune_plan* plan, tftune_const_bytes operand,
                                              tftune_const_bytes update, tftune_const_bytes starts, tftune_bytes out);

/* The output's shape, of a binary, permute or gather plan. It lives as long as the plan. */
tftune_status tftune_plan_shape(const tftune_plan* plan, tftune_integers* shape);

/* GPUs: gpu.hpp */

/* `device` is "gpu", the best hardware GPU, or "gpu:N". */
tftune_status tftune_gpu_create(const tftune_context* context, const char* device, tftune_gpu** gpu);
void tftune_gpu_destroy(tftune_gpu* gpu);

tftune_status tftune_buffer_create(const tftune_gpu* gpu, int64_t bytes, tftune_buffer** buffer);
tftune_status tftune_buffer_create_slice(const tftune_buffer* whole, int64_t offset, int64_t bytes,
                                         tftune_buffer** buffer);
void tftune_buffer_destroy(tftune_buffer* buffer);
tftune_status tftune_buffer_upload(const tftune_buffer* buffer, tftune_const_bytes from);
tftune_status tftune_buffer_download(const tftune_buffer* buffer, tftune_bytes to);

tftune_status tftune_commands_create(const tftune_gpu* gpu, tftune_commands** commands);
void tftune_commands_destroy(tftune_commands* commands);
tftune_status tftune_commands_copy(tftune_commands* commands, const tftune_buffer* from, const tftune_buffer* to);
tftune_status tftune_commands_fill(tftune_commands* commands, const tftune_buffer* buffer, uint32_t word);
tftune_status tftune_commands_submit(tftune_commands* commands);
tftune_status tftune_commands_wait(tftune_commands* commands);
tftune_status tftune_commands_reset(tftune_commands* commands);

typedef struct tftune_gpu_adam_typed_tensor {
  const tftune_buffer *parameters, *gradients, *m, *v;
  const tftune_buffer *max_v, *copy; /* These may be NULL. */
} tftune_gpu_adam_typed_tensor;

tftune_status tftune_gpu_binary_create(const tftune_gpu* gpu, const tftune_binary* binary,
                                       const tftune_plan_options* options, tftune_plan** plan);
tftune_status tftune_gpu_permute_create(const tftune_gpu* gpu, const tftune_permute* permute,
                                        const tftune_plan_options* options, tftune_plan** plan);
/* `precision` is as in tftune_adam_update. */
tftune_status tftune_gpu_adam_create_typed(const tftune_gpu* gpu, const tftune_gpu_adam_typed_tensor* tensors,
                                           size_t count, const char* precision, const tftune_plan_options* options,
                                           tftune_plan** plan);

tftune_status tftune_gpu_binary_record(const tftune_plan* plan, tftune_commands* commands, const tftune_buffer* a,
                                       const tftune_buffer* b, const tftune_buffer* out);
tftune_status tftune_gpu_permute_record(const tftune_plan* plan, tftune_commands* commands, const tftune_buffer* in,
                                        const tftune_buffer* out);
/* The last two may be NULL. */
tftune_status tftune_gpu_adam_record_with(const tftune_plan* plan, tftune_commands* commands,
                                          const tftune_adam_settings* settings, int64_t step,
                                          const tftune_adam_step_options* options, const tftune_buffer* gradient_norm);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop

#endif
