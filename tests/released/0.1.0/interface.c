/* A C99 program written against tftune 0.1.0. It uses all of tftune.h, and must build and pass unchanged with every
 * later release. It exits with 77 if everything passed but there was no Vulkan device.
 *
 * Each struct is filled both by name and by position, so that a field that moves is noticed. */
#define _XOPEN_SOURCE 700

#include <ftw.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tftune/tftune.h"

/* A later release may append fields, which are then zero here. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define CHECK(...) require((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) require((__VA_ARGS__) == TFTUNE_OK, #__VA_ARGS__, __LINE__)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define INTEGERS(...) ((tftune_integers){(const int64_t[]){__VA_ARGS__}, COUNT(((const int64_t[]){__VA_ARGS__}))})
#define DENSE(...) ((tftune_layout){INTEGERS(__VA_ARGS__), {NULL, 0}})
#define FLOATS(array) ((tftune_floats){(array), COUNT(array)})
#define CONST_FLOATS(array) ((tftune_const_floats){(array), COUNT(array)})
#define BYTES(array) ((tftune_bytes){(array), sizeof(array)})
#define CONST_BYTES(array) ((tftune_const_bytes){(array), sizeof(array)})
#define HOLDS(array, ...) holds(array, COUNT(array), INTEGERS(__VA_ARGS__))

#ifdef __SANITIZE_ADDRESS__
/* Mesa's software device loses some of its own memory. */
__attribute__((visibility("default"))) const char* __lsan_default_suppressions(void) {
  return "leak:libvulkan_lvp.so\n";
}
#endif

static char folder[4096];
static const tftune_knob one_thread_knob = {"threads", 1, NULL};
static const tftune_plan_options one_thread = {&one_thread_knob, 1, 0};
static const tftune_const_floats no_bias = {NULL, 0};

static void require(bool passed, const char* what, int line) {
  if (passed) return;
  fprintf(stderr, "interface.c failed: line %d: %s\nThe last error: %s\n", line, what, tftune_last_error());
  exit(1);
}

static int remove_entry(const char* path, const struct stat* status, int type, struct FTW* place) {
  (void)status;
  (void)type;
  (void)place;
  return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

/* The temporary folder also stands in for the user's own settings and caches. */
static void make_folder(void) {
  const char* parent = getenv("TMPDIR");
  snprintf(folder, sizeof folder, "%s/tftune-released-XXXXXX", parent != NULL && *parent != '\0' ? parent : "/tmp");
  CHECK(mkdtemp(folder) != NULL);
  atexit(remove_folder);
  setenv("XDG_CONFIG_HOME", folder, 1);
  setenv("XDG_CACHE_HOME", folder, 1);
  setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  unsetenv("TFTUNE_PROFILE");
  unsetenv("TFTUNE_RECORD");
}

/* Small whole numbers, whose sums and products are exact in any order. */
static void fill(tftune_floats array, size_t seed) {
  for (size_t i = 0; i < array.count; ++i) array.values[i] = (float)((i * 7 + seed * 3 + i / 5) % 11) - 5;
}

static double magnitude(double value) { return value < 0 ? -value : value; }

static bool near(const float* got, const float* expected, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!(magnitude(got[i] - expected[i]) <= 1e-5 * (1 + magnitude(expected[i])))) return false;
  }
  return true;
}

static bool holds(const int32_t* got, size_t count, tftune_integers expected) {
  for (size_t i = 0; i < count; ++i) {
    if (count != expected.count || got[i] != expected.values[i]) return false;
  }
  return true;
}

static bool has_shape(const tftune_plan* plan, int64_t rows, int64_t columns) {
  tftune_integers shape = {.values = NULL, .count = 0};
  OK(tftune_plan_shape(plan, &shape));
  return shape.count == 2 && shape.values[0] == rows && shape.values[1] == columns;
}

static bool has_source(const tftune_plan* plan, const char* source) {
  tftune_choice* choice = NULL;
  OK(tftune_plan_choice(plan, &choice));
  const bool same = strcmp(tftune_choice_source(choice), source) == 0;
  tftune_choice_destroy(choice);
  return same;
}

static void constants(void) {
  const tftune_status statuses[] = {TFTUNE_OK,          TFTUNE_INVALID_INPUT, TFTUNE_OUT_OF_MEMORY,
                                    TFTUNE_UNAVAILABLE, TFTUNE_DEVICE_LOST,   TFTUNE_SYSTEM};
  for (size_t i = 0; i < COUNT(statuses); ++i) CHECK((size_t)statuses[i] == i);
  const tftune_form forms[] = {TFTUNE_PLAIN, TFTUNE_TRANSPOSED, TFTUNE_PACKED};
  for (size_t i = 0; i < COUNT(forms); ++i) CHECK((size_t)forms[i] == i);
  int major = -1;
  int minor = -1;
  CHECK(sscanf(tftune_version(), "%d.%d.", &major, &minor) == 2 && (major > 0 || minor >= 1));
  CHECK(strcmp(tftune_last_error(), "") == 0);

  tftune_context_destroy(NULL);
  tftune_choice_destroy(NULL);
  tftune_plan_destroy(NULL);
  tftune_weights_destroy(NULL);
  tftune_optimizer_destroy(NULL);
  tftune_gpu_destroy(NULL);
  tftune_buffer_destroy(NULL);
  tftune_commands_destroy(NULL);
}

static void count_warning(const char* message, void* data) { *(int*)data += *message != '\0'; }

static void contexts(void) {
  char file[sizeof folder + 16];
  snprintf(file, sizeof file, "%s/profile.json", folder);
  int warnings = 0;
  const tftune_context_options lenient[] = {
      {file, NULL, false, false, 1, count_warning, &warnings},
      {.profile_text = "no profile", .threads = 1, .on_warning = count_warning, .warning_data = &warnings}};
  const tftune_context_options strict[] = {{NULL, "no profile", false, true, 0, NULL, NULL},
                                           {.profile = file, .strict = true}};
  const tftune_context_options ignoring[] = {{NULL, "no profile", true, true, 0, NULL, NULL},
                                             {.profile = file, .ignore_profile = true, .strict = true}};
  tftune_context* context = NULL;
  for (int i = 0; i < 2; ++i) {
    warnings = 0;
    OK(tftune_context_create(&lenient[i], &context));
    CHECK(warnings > 0);
    tftune_context_destroy(context);
    CHECK(tftune_context_create(&strict[i], &context) == TFTUNE_INVALID_INPUT);
    CHECK(context == NULL && *tftune_last_error() != '\0');
    OK(tftune_context_create(&ignoring[i], &context));
    tftune_context_destroy(context);
  }

  OK(tftune_context_create(NULL, &context));
  CHECK(tftune_context_load_profile(context, file) == TFTUNE_INVALID_INPUT);
  FILE* stream = fopen(file, "w");
  CHECK(stream != NULL && fputs("{\"format\": 1, \"devices\": []}", stream) >= 0 && fclose(stream) == 0);
  OK(tftune_context_load_profile(context, file));
  tftune_context_destroy(context);
}

static void choices(const tftune_context* context) {
  const tftune_dimension shape[] = {{"rows", INTEGERS(123)}, {.name = "dims", .extents = INTEGERS(4, 567)}};
  const tftune_kernel_query queries[] = {
      {"blur", shape, 2, NULL, 3},
      {.name = "blur", .shape = shape, .dimension_count = 2, .device = "cpu", .revision = 3}};
  const tftune_knob knobs[] = {
      {"threads", 1, NULL}, {"split", 0, "n"}, {.name = "threads", .integer = 1}, {.name = "split", .text = "n"}};
  const tftune_plan_options options[] = {{knobs, 2, 1}, {.knobs = knobs + 2, .knob_count = 2, .threads = 1}};
  for (int i = 0; i < 2; ++i) {
    tftune_choice* choice = NULL;
    OK(tftune_look_up(context, &queries[i], &choice));
    CHECK(strcmp(tftune_choice_source(choice), "default") == 0 && tftune_choice_integer(choice, "tile", -7) == -7);
    const char* description = tftune_choice_description(choice);
    CHECK(strstr(description, "blur") != NULL && strstr(description, "123") != NULL &&
          strstr(description, "567") != NULL);
    tftune_choice_destroy(choice);

    tftune_plan* plan = NULL;
    OK(tftune_gemm_create(context, &(tftune_gemm){.m = 4, .n = 4, .k = 4}, &options[i], &plan));
    OK(tftune_plan_choice(plan, &choice));
    tftune_plan_destroy(plan);
    CHECK(strcmp(tftune_choice_source(choice), "override") == 0);
    CHECK(tftune_choice_integer(choice, "threads", -7) == 1 && tftune_choice_integer(choice, "split", -7) == -7);
    CHECK(strcmp(tftune_choice_text(choice, "split", "fallback"), "n") == 0);
    CHECK(strcmp(tftune_choice_text(choice, "threads", "fallback"), "fallback") == 0);
    tftune_choice_destroy(choice);
  }
}

/* Updates `c` as the header's formula says. Every distance and the batch must be given. */
static void product(tftune_gemm d, float alpha, const float* a, const float* b, float beta, float* c,
                    const float* bias) {
  for (int64_t item = 0; item < d.batch; ++item) {
    for (int64_t row = 0; row < d.m; ++row) {
      for (int64_t column = 0; column < d.n; ++column) {
        float sum = 0;
        for (int64_t i = 0; i < d.k; ++i) {
          sum += a[item * d.stride_a + (d.a == TFTUNE_PLAIN ? row * d.lda + i : i * d.lda + row)] *
                 b[item * d.stride_b + (d.b == TFTUNE_PLAIN ? i * d.ldb + column : column * d.ldb + i)];
        }
        float* out = &c[item * d.stride_c + row * d.ldc + column];
        *out = alpha * sum + beta * *out + (bias != NULL ? bias[column] : 0);
      }
    }
  }
}

static void products(const tftune_context* context) {
  float a[100], b[100], c[100], expected[100], bias[5];
  fill((tftune_floats){.values = a, .count = 100}, 1);
  fill(FLOATS(b), 2);
  fill(FLOATS(bias), 4);
  const tftune_gemm descriptions[] = {{.m = 3,
                                       .n = 5,
                                       .k = 7,
                                       .a = TFTUNE_TRANSPOSED,
                                       .b = TFTUNE_PLAIN,
                                       .lda = 4,
                                       .ldb = 6,
                                       .ldc = 8,
                                       .batch = 2,
                                       .stride_a = 30,
                                       .stride_b = 50,
                                       .stride_c = 40},
                                      {3, 5, 7, TFTUNE_TRANSPOSED, TFTUNE_PLAIN, 4, 6, 8, 2, 30, 50, 40}};
  fill(FLOATS(expected), 3);
  product(descriptions[0], 2, a, b, -1, expected, bias);
  tftune_plan* plan = NULL;
  for (int i = 0; i < 2; ++i) {
    fill(FLOATS(c), 3);
    OK(tftune_gemm_create(context, &descriptions[i], NULL, &plan));
    OK(tftune_gemm_run(plan, 2, (tftune_const_floats){.values = a, .count = 100}, CONST_FLOATS(b), -1, FLOATS(c),
                       CONST_FLOATS(bias)));
    CHECK(near(c, expected, 100) && has_source(plan, "default"));
    CHECK(tftune_gemm_run(plan, 1, CONST_FLOATS(a), CONST_FLOATS(b), 0, (tftune_floats){c, 3}, no_bias) ==
          TFTUNE_INVALID_INPUT);
    tftune_plan_destroy(plan);
  }

  tftune_weights* weights = NULL;
  OK(tftune_weights_create(context, CONST_FLOATS(b), 5, 7, TFTUNE_TRANSPOSED, 9, &weights));
  OK(tftune_gemm_create(context, &(tftune_gemm){.m = 3, .n = 5, .k = 7, .b = TFTUNE_PACKED}, &one_thread, &plan));
  OK(tftune_gemm_run_packed(plan, 2, CONST_FLOATS(a), weights, -1, FLOATS(c), CONST_FLOATS(bias)));
  product((tftune_gemm){3, 5, 7, TFTUNE_PLAIN, TFTUNE_TRANSPOSED, 7, 9, 5, 1}, 2, a, b, -1, expected, bias);
  CHECK(near(c, expected, 100));
  tftune_weights_destroy(weights);
  tftune_plan_destroy(plan);
}

static void one_bit_products(const tftune_context* context) {
  /* These weights and activations survive their rounding unchanged. */
  float w[3 * 128], restored[3 * 128], x[2 * 128], y[6], expected[6] = {0};
  const float bias[] = {1, 2, 3};
  unsigned char blocks[3 * 18];
  fill(FLOATS(w), 1);
  for (size_t i = 0; i < COUNT(w); ++i) w[i] = w[i] > 0 ? 0.5F : -0.5F;
  fill(FLOATS(x), 2);
  for (size_t i = 0; i < COUNT(x); i += 32) x[i] = 127;
  OK(tftune_quantize_q1(CONST_FLOATS(w), (tftune_bytes){.values = blocks, .count = sizeof blocks}));
  OK(tftune_dequantize_q1((tftune_const_bytes){.values = blocks, .count = sizeof blocks}, FLOATS(restored)));
  CHECK(near(restored, w, COUNT(w)));

  tftune_weights* weights = NULL;
  tftune_plan* plan = NULL;
  OK(tftune_weights_create_q1(context, CONST_BYTES(blocks), 3, 128, &weights));
  OK(tftune_gemm_q1_create(context, 2, 3, 128, &one_thread, &plan));
  OK(tftune_gemm_q1_run(plan, CONST_FLOATS(x), weights, FLOATS(y), CONST_FLOATS(bias)));
  product((tftune_gemm){2, 3, 128, TFTUNE_PLAIN, TFTUNE_TRANSPOSED, 128, 128, 3, 1}, 1, x, w, 0, expected, bias);
  CHECK(near(y, expected, 6) && has_source(plan, "override"));
  tftune_plan_destroy(plan);
  tftune_weights_destroy(weights);
}

struct trained {
  float p[19], g[19], m[19], v[19];
};

static const tftune_adam_settings unusual = {.learning_rate = 0.1,
                                             .beta1 = 0.8,
                                             .beta2 = 0.9,
                                             .epsilon = 0.01,
                                             .weight_decay = 0.25,
                                             .decoupled_decay = true,
                                             .maximize = false};

static struct trained untrained(void) {
  struct trained fresh = {{0}};
  fill(FLOATS(fresh.p), 1);
  fill(FLOATS(fresh.g), 2);
  return fresh;
}

/* Newton's method, so that the program needs no library but tftune. */
static double square_root(double value) {
  double root = 1;
  for (int i = 0; i < 100; ++i) root = (root + value / root) / 2;
  return root;
}

/* The update rule of torch.optim.Adam. */
static void train(struct trained* t, tftune_adam_settings s, int step, double scale) {
  double power1 = 1;
  double power2 = 1;
  for (int i = 0; i < step; ++i) {
    power1 *= s.beta1;
    power2 *= s.beta2;
  }
  for (size_t i = 0; i < COUNT(t->p); ++i) {
    const double decay = s.weight_decay * t->p[i];
    const double gradient = (s.maximize ? -scale : scale) * t->g[i] + (s.decoupled_decay ? 0 : decay);
    t->m[i] = (float)(s.beta1 * t->m[i] + (1 - s.beta1) * gradient);
    t->v[i] = (float)(s.beta2 * t->v[i] + (1 - s.beta2) * gradient * gradient);
    const double update = t->m[i] / (1 - power1) / (square_root(t->v[i] / (1 - power2)) + s.epsilon);
    t->p[i] = (float)(t->p[i] - s.learning_rate * (update + (s.decoupled_decay ? decay : 0)));
  }
}

static bool matches(const struct trained* got, const struct trained* expected) {
  const size_t count = COUNT(got->p);
  return near(got->p, expected->p, count) && near(got->m, expected->m, count) && near(got->v, expected->v, count);
}

static void adam_steps(const tftune_context* context) {
  tftune_adam_settings settings = tftune_adam_defaults();
  CHECK(settings.learning_rate == 1e-3 && settings.beta1 == 0.9 && settings.beta2 == 0.999);
  CHECK(settings.epsilon == 1e-8 && settings.weight_decay == 0 && !settings.decoupled_decay && !settings.maximize);
  settings.maximize = true;
  const tftune_adam_settings placed = {0.1, 0.8, 0.9, 0.01, 0.25, true, false};
  struct trained got = untrained();
  struct trained expected = got;
  tftune_plan* plan = NULL;
  OK(tftune_adam_create(context, 19, &one_thread, &plan));
  OK(tftune_adam_run(plan, &placed, 1, FLOATS(got.p), CONST_FLOATS(got.g), FLOATS(got.m), FLOATS(got.v)));
  OK(tftune_adam_run(plan, &settings, 2, FLOATS(got.p), CONST_FLOATS(got.g), FLOATS(got.m), FLOATS(got.v)));
  train(&expected, unusual, 1, 1);
  train(&expected, settings, 2, 1);
  CHECK(matches(&got, &expected) && has_source(plan, "override"));
  tftune_plan_destroy(plan);
}

static void optimizers(const tftune_context* context) {
  const tftune_adam_settings usual = tftune_adam_defaults();
  struct trained got = untrained();
  struct trained expected = got;
  tftune_optimizer* optimizer = NULL;
  int group = -1;
  int64_t handle = 0;
  int64_t steps = 0;
  OK(tftune_optimizer_create(context, &one_thread, &optimizer));
  OK(tftune_optimizer_add_group(optimizer, &usual, &group));
  OK(tftune_optimizer_add_tensor(optimizer, group, 19, &handle));
  CHECK(group == 0 && handle != 0);

  const tftune_adam_tensor placed = {handle, FLOATS(got.p), FLOATS(got.g)};
  const tftune_adam_tensor named = {.handle = handle, .parameters = FLOATS(got.p), .gradients = FLOATS(got.g)};
  OK(tftune_optimizer_step(optimizer, &placed, 1, 1, false));
  OK(tftune_optimizer_set_settings(optimizer, group, &unusual));
  OK(tftune_optimizer_step(optimizer, &named, 1, 0.5, true));
  OK(tftune_optimizer_export_state(optimizer, handle, FLOATS(got.m), FLOATS(got.v), &steps));
  train(&expected, usual, 1, 1);
  train(&expected, unusual, 2, 0.5);
  CHECK(steps == 2 && matches(&got, &expected) && expected.g[0] != 0 && got.g[0] == 0);

  fill(FLOATS(expected.m), 5);
  OK(tftune_optimizer_import_state(optimizer, handle, CONST_FLOATS(expected.m), CONST_FLOATS(expected.v), 7));
  OK(tftune_optimizer_export_state(optimizer, handle, FLOATS(got.m), FLOATS(got.v), &steps));
  CHECK(steps == 7 && matches(&got, &expected));
  OK(tftune_optimizer_remove_tensor(optimizer, handle));
  CHECK(tftune_optimizer_step(optimizer, &named, 1, 1, false) == TFTUNE_INVALID_INPUT);
  tftune_optimizer_destroy(optimizer);
}

static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

static void binaries_and_permutes(const tftune_context* context) {
  const int32_t row[] = {10, 20, 30};
  const tftune_layout by_columns = {.shape = INTEGERS(2, 3), .strides = INTEGERS(1, 2)};
  const tftune_binary binaries[] = {
      {"sub", "i32", DENSE(2, 3), DENSE(3), &by_columns},
      {.function = "sub", .dtype = "i32", .a = DENSE(2, 3), .b = DENSE(3), .out = &by_columns}};
  const tftune_permute permutes[] = {{0, DENSE(2, 3), INTEGERS(1, 0)},
                                     {.element_bytes = 4, .in = DENSE(2, 3), .axes = INTEGERS(1, 0)}};
  tftune_plan* plan = NULL;
  for (int i = 0; i < 2; ++i) {
    int32_t out[6] = {0};
    OK(tftune_binary_create(context, &binaries[i], &one_thread, &plan));
    OK(tftune_binary_run(plan, CONST_BYTES(counting), CONST_BYTES(row), BYTES(out)));
    CHECK(HOLDS(out, -10, -7, -19, -16, -28, -25) && has_shape(plan, 2, 3));
    CHECK(tftune_permute_run(plan, CONST_BYTES(counting), BYTES(out)) == TFTUNE_INVALID_INPUT);
    tftune_plan_destroy(plan);

    OK(tftune_permute_create(context, &permutes[i], &one_thread, &plan));
    OK(tftune_permute_run(plan, CONST_BYTES(counting), BYTES(out)));
    CHECK(HOLDS(out, 0, 3, 1, 4, 2, 5) && has_shape(plan, 3, 2));
    tftune_plan_destroy(plan);
  }

  /* What is left out means an addition of floats, and a scalar. */
  float values[] = {1, 2};
  const float half[] = {0.5F};
  OK(tftune_binary_create(context, &(tftune_binary){.a = DENSE(2)}, NULL, &plan));
  OK(tftune_binary_run(plan, CONST_BYTES(values), CONST_BYTES(half), BYTES(values)));
  CHECK(values[0] == 1.5F && values[1] == 2.5F);
  tftune_plan_destroy(plan);
}

/* Each of two tables of 3 x 2 gives one row, or has one replaced. The second index is clamped. */
static void gathers_and_scatters(const tftune_context* context) {
  const uint64_t indices[] = {1, 9};
  const int32_t updates[] = {-1, -2, -3, -4};
  const tftune_layout tables = {INTEGERS(3, 2, 2), INTEGERS(2, 6, 1)};
  const tftune_layout by_columns = {INTEGERS(2, 2), INTEGERS(1, 2)};
  const tftune_layout interleaved = DENSE(3, 2, 2);
  const tftune_integers zero = INTEGERS(0);
  const tftune_integers one = INTEGERS(1);
  const tftune_gather gathers[] = {
      {"i32", "u64", tables, DENSE(2), one, zero, one, zero, zero, 1, INTEGERS(1, 1, 2), &by_columns},
      {.dtype = "i32",
       .index_dtype = "u64",
       .operand = tables,
       .indices = DENSE(2),
       .offset_dims = one,
       .collapsed_slice_dims = zero,
       .operand_batching_dims = one,
       .start_indices_batching_dims = zero,
       .start_index_map = zero,
       .index_vector_dim = 1,
       .slice_sizes = INTEGERS(1, 1, 2),
       .out = &by_columns}};
  const tftune_scatter scatters[] = {
      {"replace", "i32", "u64", tables, DENSE(2), DENSE(2, 2), one, zero, one, zero, zero, 1, true, &interleaved},
      {.combiner = "replace",
       .dtype = "i32",
       .index_dtype = "u64",
       .operand = tables,
       .indices = DENSE(2),
       .updates = DENSE(2, 2),
       .update_window_dims = one,
       .inserted_window_dims = zero,
       .input_batching_dims = one,
       .scatter_indices_batching_dims = zero,
       .scatter_dims_to_operand_dims = zero,
       .index_vector_dim = 1,
       .clamp = true,
       .out = &interleaved}};
  for (int i = 0; i < 2; ++i) {
    int32_t rows[4] = {0};
    int32_t whole[12] = {0};
    tftune_plan* plan = NULL;
    OK(tftune_gather_create(context, &gathers[i], &one_thread, &plan));
    OK(tftune_gather_run(plan, CONST_BYTES(counting), CONST_BYTES(indices), BYTES(rows)));
    CHECK(HOLDS(rows, 2, 10, 3, 11) && has_shape(plan, 2, 2));
    tftune_plan_destroy(plan);

    OK(tftune_scatter_create(context, &scatters[i], &one_thread, &plan));
    OK(tftune_scatter_run(plan, CONST_BYTES(counting), CONST_BYTES(indices), CONST_BYTES(updates), BYTES(whole)));
    CHECK(HOLDS(whole, 0, 1, 6, 7, -1, -2, 8, 9, 4, 5, -3, -4));
    tftune_plan_destroy(plan);
  }

  /* The order of these fields is checked apart, since several of them have the same value above. */
  CHECK(offsetof(tftune_gather, offset_dims) < offsetof(tftune_gather, collapsed_slice_dims));
  CHECK(offsetof(tftune_gather, collapsed_slice_dims) < offsetof(tftune_gather, operand_batching_dims));
  CHECK(offsetof(tftune_gather, start_indices_batching_dims) < offsetof(tftune_gather, start_index_map));
  CHECK(offsetof(tftune_scatter, update_window_dims) < offsetof(tftune_scatter, inserted_window_dims));
  CHECK(offsetof(tftune_scatter, inserted_window_dims) < offsetof(tftune_scatter, input_batching_dims));
  CHECK(offsetof(tftune_scatter, scatter_indices_batching_dims) <
        offsetof(tftune_scatter, scatter_dims_to_operand_dims));
}

static void slices(const tftune_context* context) {
  const int64_t starts[] = {9, 0};
  const int32_t update[] = {8, 9};
  const tftune_layout by_columns = {INTEGERS(2, 2), INTEGERS(1, 2)};
  const tftune_dynamic_slice reads[] = {{"i32", NULL, DENSE(3, 3), INTEGERS(2, 2), &by_columns},
                                        {.dtype = "i32",
                                         .index_dtype = "i64",
                                         .operand = DENSE(3, 3),
                                         .slice_sizes = INTEGERS(2, 2),
                                         .out = &by_columns}};
  const tftune_dynamic_update_slice writes[] = {
      {"i32", NULL, DENSE(2, 2), DENSE(1, 2), &by_columns},
      {.dtype = "i32", .index_dtype = "i64", .operand = DENSE(2, 2), .update = DENSE(1, 2), .out = &by_columns}};
  for (int i = 0; i < 2; ++i) {
    int32_t out[4] = {0};
    tftune_plan* plan = NULL;
    OK(tftune_dynamic_slice_create(context, &reads[i], &one_thread, &plan));
    OK(tftune_dynamic_slice_run(plan, CONST_BYTES(counting), CONST_BYTES(starts), BYTES(out)));
    CHECK(HOLDS(out, 3, 6, 4, 7));
    tftune_plan_destroy(plan);

    OK(tftune_dynamic_update_slice_create(context, &writes[i], &one_thread, &plan));
    OK(tftune_dynamic_update_slice_run(plan, CONST_BYTES(counting), CONST_BYTES(update), CONST_BYTES(starts),
                                       BYTES(out)));
    CHECK(HOLDS(out, 0, 8, 1, 9));
    tftune_plan_destroy(plan);
  }
}

static tftune_buffer* uploaded(const tftune_gpu* gpu, tftune_const_bytes values) {
  tftune_buffer* buffer = NULL;
  OK(tftune_buffer_create(gpu, (int64_t)values.count, &buffer));
  OK(tftune_buffer_upload(buffer, values));
  return buffer;
}

static void run(tftune_commands* commands) {
  OK(tftune_commands_submit(commands));
  OK(tftune_commands_wait(commands));
  OK(tftune_commands_reset(commands));
}

static void gpu_tensors(const tftune_gpu* gpu, tftune_commands* commands) {
  int32_t out[12] = {0};
  tftune_buffer* whole = uploaded(gpu, CONST_BYTES(counting));
  tftune_buffer* front = NULL;
  tftune_buffer* back = NULL;
  OK(tftune_buffer_create_slice(whole, 0, 24, &front));
  OK(tftune_buffer_create_slice(whole, 24, 24, &back));
  const tftune_knob linear = {.name = "strategy", .text = "linear"};
  const tftune_plan_options options = {.knobs = &linear, .knob_count = 1};
  tftune_plan* permute = NULL;
  tftune_plan* binary = NULL;
  OK(tftune_gpu_permute_create(gpu, &(tftune_permute){.in = DENSE(2, 3), .axes = INTEGERS(1, 0)}, NULL, &permute));
  OK(tftune_gpu_binary_create(gpu, &(tftune_binary){"sub", "i32", DENSE(2, 3), DENSE(2, 3), NULL}, &options, &binary));
  CHECK(has_shape(permute, 3, 2) && has_shape(binary, 2, 3) && has_source(binary, "override"));
  OK(tftune_gpu_permute_record(permute, commands, front, back));
  OK(tftune_gpu_binary_record(binary, commands, front, back, front));
  run(commands);
  OK(tftune_buffer_download(whole, BYTES(out)));
  CHECK(HOLDS(out, 0, -2, 1, -1, 2, 0, 0, 3, 1, 4, 2, 5));

  OK(tftune_commands_copy(commands, back, front));
  OK(tftune_commands_fill(commands, back, 7));
  run(commands);
  OK(tftune_buffer_download(whole, BYTES(out)));
  CHECK(HOLDS(out, 0, 3, 1, 4, 2, 5, 7, 7, 7, 7, 7, 7));
  tftune_buffer_destroy(whole);
  tftune_buffer_destroy(front);
  tftune_buffer_destroy(back);
  tftune_plan_destroy(permute);
  tftune_plan_destroy(binary);
}

static void gpu_adam(const tftune_gpu* gpu, tftune_commands* commands) {
  struct trained got = untrained();
  struct trained expected = got;
  tftune_buffer* buffers[] = {uploaded(gpu, CONST_BYTES(got.p)), uploaded(gpu, CONST_BYTES(got.g)),
                              uploaded(gpu, CONST_BYTES(got.m)), uploaded(gpu, CONST_BYTES(got.v))};
  const tftune_gpu_adam_tensor tensors[] = {
      {buffers[0], buffers[1], buffers[2], buffers[3]},
      {.parameters = buffers[0], .gradients = buffers[1], .m = buffers[2], .v = buffers[3]}};
  for (int i = 0; i < 2; ++i) {
    tftune_plan* plan = NULL;
    OK(tftune_gpu_adam_create(gpu, &tensors[i], 1, NULL, &plan));
    OK(tftune_gpu_adam_record(plan, commands, &unusual, i + 1));
    run(commands);
    tftune_plan_destroy(plan);
    train(&expected, unusual, i + 1, 1);
  }
  OK(tftune_buffer_download(buffers[0], BYTES(got.p)));
  OK(tftune_buffer_download(buffers[2], BYTES(got.m)));
  OK(tftune_buffer_download(buffers[3], BYTES(got.v)));
  CHECK(matches(&got, &expected));
  for (int i = 0; i < 4; ++i) tftune_buffer_destroy(buffers[i]);
}

/* Returns NULL if no device can be used. */
static tftune_gpu* first_gpu(const tftune_context* context) {
  tftune_gpu* gpu = NULL;
  for (int index = 0; index < 16 && gpu == NULL; ++index) {
    char device[16];
    snprintf(device, sizeof device, "gpu:%d", index);
    const tftune_status status = tftune_gpu_create(context, device, &gpu);
    CHECK(status == (gpu != NULL ? TFTUNE_OK : TFTUNE_UNAVAILABLE));
  }
  return gpu;
}

int main(void) {
  make_folder();
  constants();
  contexts();
  tftune_context* context = NULL;
  OK(tftune_context_create(&(tftune_context_options){.ignore_profile = true}, &context));
  choices(context);
  products(context);
  one_bit_products(context);
  adam_steps(context);
  optimizers(context);
  binaries_and_permutes(context);
  gathers_and_scatters(context);
  slices(context);

  /* Handles may be destroyed in any order, so the context goes first. */
  tftune_gpu* gpu = first_gpu(context);
  tftune_context_destroy(context);
  if (gpu == NULL) {
    puts("The CPU's part passed. There is no usable Vulkan device for the rest.");
    return 77;
  }
  tftune_commands* commands = NULL;
  OK(tftune_commands_create(gpu, &commands));
  gpu_tensors(gpu, commands);
  gpu_adam(gpu, commands);
  tftune_gpu_destroy(gpu);
  tftune_commands_destroy(commands);
  return 0;
}
