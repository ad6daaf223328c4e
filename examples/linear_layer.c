/* One of GPT-2's linear layers from C: packs the weights, runs eight rows, and prints which config it got.
 * usage: example-linear-layer [PROFILE.json] */
#include <stdio.h>
#include <stdlib.h>

#include "tftune/tftune.h"

enum { m = 8, n = 3072, k = 768 };

static float x[m * k], w[n * k], bias[n], y[m * n];

static void require(tftune_status status) {
  if (status == TFTUNE_OK) return;
  fprintf(stderr, "error: %s\n", tftune_last_error());
  exit(1);
}

static void warn(const char* message, void* stream) { fprintf(stream, "warning: %s\n", message); }

int main(int argc, char** argv) {
  for (int i = 0; i < m * k; ++i) x[i] = 1;
  for (int i = 0; i < n * k; ++i) w[i] = 0.5F;
  for (int i = 0; i < n; ++i) bias[i] = 2;

  const tftune_context_options options = {
      .profile = argc > 1 ? argv[1] : NULL, .on_warning = warn, .warning_data = stderr};
  tftune_context* context;
  require(tftune_context_create(&options, &context));

  tftune_weights* weights;
  require(tftune_weights_create(context, (tftune_const_floats){w, n * k}, n, k, TFTUNE_TRANSPOSED, 0, &weights));
  tftune_plan* plan;
  require(tftune_gemm_create(context, &(tftune_gemm){.m = m, .n = n, .k = k, .b = TFTUNE_PACKED}, NULL, &plan));
  require(tftune_gemm_run_packed(plan, 1, (tftune_const_floats){x, m * k}, weights, 0, (tftune_floats){y, m * n},
                                 (tftune_const_floats){bias, n}));

  tftune_choice* choice;
  require(tftune_plan_choice(plan, &choice));
  printf("%s\nresult: %g\n", tftune_choice_description(choice), y[m * n - 1]);

  tftune_choice_destroy(choice);
  tftune_plan_destroy(plan);
  tftune_weights_destroy(weights);
  tftune_context_destroy(context);
  return 0;
}
