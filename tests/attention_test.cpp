#include "support/attention.hpp"

#include <cfenv>
#include <cfloat>

#include "support/common.hpp"

namespace tftune::test {
namespace {

/// One method on one ISA.
struct AttentionMethod {
  Context context;
  std::string name;

  bool in_bf16() const { return name == "bf16" || name == "amx"; }
};
using AttentionMethods = std::vector<AttentionMethod>;

AttentionMethods methods_without_amx() {
  AttentionMethods methods;
  for (const Context& context : context_per_isa()) {
    for (const char* name : {"direct", "fma", "bf16"}) methods.push_back({context, name});
    // The other ISAs emulate it.
    if (kernel_isa(context) == Isa::avx512 && !has_extension(context.cpu(), "avx512_bf16")) methods.pop_back();
  }
  return methods;
}

bool attends_with_amx() { return can_run(Isa::avx512) && has_extension({.isa = detect_extensions()}, "amx_tile"); }

/// Asks the op which configs a method has for one description.
class AttentionKnobs {
 public:
  AttentionKnobs(const AttentionMethod& method, const AttentionDescription& description)
      : machine_(devices_of(method.context).machine(false)),
        default_(AttentionPlan(method.context, description).choice()),
        name_(method.name) {}

  /// One for each tile, with the default blocks. None if the method cannot run this description.
  std::vector<Config> tiles() const {
    Config config = default_.config;
    config["method"] = name_;
    std::vector<Config> configs;
    for (int64_t tile = 1; tile <= 128; tile += tile < 4 ? 1 : 4) {
      config["tile"] = tile;
      if (!why_illegal(config)) configs.push_back(config);
    }
    return configs;
  }

  Config with_odd_blocks(Config config, std::mt19937& random) const {
    for (const auto& [knob, most] :
         {std::pair{"query_block", 40}, {"key_block", 140}, {"head_block", 4}, {"key_parts", 5}}) {
      Config changed = config;
      int64_t value = 1 + static_cast<int64_t>(random() % most);
      for (changed[knob] = value; value < 1024 && why_illegal(changed);) changed[knob] = ++value;
      if (value < 1024) config = changed;
    }
    return config;
  }

 private:
  std::optional<std::string> why_illegal(const Config& config) const {
    return require_op("attention").why_illegal(machine_, default_.problem, default_.config, config);
  }

  const Machine& machine_;
  Choice default_;
  std::string name_;
};

AttentionRows attend(const AttentionPlan& plan, const AttentionCase& one) {
  AttentionRows y = one.blank_y();
  plan.run(one.arrays(y));
  return y;
}

enum class Tried { one_tile, every_tile };

/// Checks the case on each method, with odd blocks, on plans for other numbers of keys too. Where `clean` is given, it
/// must give the same bits.
void check_attention(const AttentionMethods& methods, const AttentionCase& one, Tried tried = Tried::one_tile,
                     const AttentionCase* clean = nullptr) {
  INFO(recipe_text(one.recipe));
  std::mt19937 random(one.recipe.seed);
  for (const AttentionMethod& method : methods) {
    AttentionDescription description = one.recipe.description;
    description.keys = std::array<int64_t, 3>{1, 100'000, description.keys + 1}[random() % 3];
    const AttentionKnobs knobs(method, description);
    std::vector<Config> configs = knobs.tiles();
    if (configs.empty()) {
      CHECK((method.name == "direct" && (description.head % 16 != 0 || description.value_head % 16 != 0)));
      continue;
    }
    if (tried == Tried::one_tile) configs = {configs[random() % configs.size()]};
    for (Config& config : configs) {
      if (random() % 4 > 0) config = knobs.with_odd_blocks(config, random);
      INFO(to_string(kernel_isa(method.context)), " planned for ", description.keys, " keys: ", to_string(config));
      const auto plan_for = [&](int64_t threads) {
        config["threads"] = threads;
        return AttentionPlan(method.context, description, {.config = config});
      };
      const AttentionPlan plan = plan_for(1);
      CHECK(plan.choice().config == config);
      const AttentionRows y = attend(plan, one);
      CHECK(one.fault_in(y, method.in_bf16()) == "");
      CHECK(attend(plan_for(2 + random() % 2), one).same_bits(y));
      if (clean != nullptr) CHECK(attend(plan, *clean).same_bits(y));
    }
  }
}

/// Each trait goes round its values by the case's number, or is drawn with that number as the seed.
AttentionRecipe attention_recipe(uint32_t number) {
  std::mt19937 random(number);
  const auto any = [&](const auto& values) { return values[random() % values.size()]; };
  const auto one_in = [&](uint32_t count) { return random() % count == 0; };
  constexpr std::array<int64_t, 11> widths{64, 8, 96, 40, 128, 72, 192, 80, 256, 576, 32};
  constexpr std::array<int64_t, 6> groups{1, 2, 3, 7, 8, 16};
  constexpr std::array floats{"f32", "f16", "bf16"};
  const auto cache_for = [&](int64_t width) { return cache_types()[random() % (width % 32 == 0 ? 5 : 3)]; };

  AttentionRecipe recipe{.seed = number};
  AttentionDescription& d = recipe.description;
  d.head = widths[number % widths.size()];
  recipe.v_in_k = d.head == 576;
  d.value_head = recipe.v_in_k ? 512 : one_in(4) ? widths[random() % 8] : d.head;
  d.cache = cache_for(d.head);
  d.value_cache = recipe.v_in_k || (d.value_head == d.head && !one_in(3)) ? d.cache : cache_for(d.value_head);
  d.kv_heads = recipe.v_in_k ? 1 : any(std::array{1, 1, 2, 3});
  d.heads = d.kv_heads * groups[number % groups.size()];
  d.sequences = any(std::array{1, 1, 1, 2, 3});
  d.queries = any(std::array{1, 2, 3, 5, 13, 17, 35, 67});
  d.keys = any(std::array{1, 7, 31, 33, 64, 65, 97, 129, 203, 301});
  // The reference is slow.
  while (d.sequences * d.queries * d.heads * d.keys * (d.head + d.value_head) > 1'500'000) {
    int64_t& longer = d.queries > 1 && 4 * d.queries * d.heads > d.keys ? d.queries : d.keys;
    longer = longer / 2 | 1;
  }
  d.dtype = one_in(2) ? "f32" : any(floats);
  d.mask = one_in(5) ? "" : any(floats);
  d.mask_per_head = !d.mask.empty() && one_in(4);
  recipe.masking = static_cast<Masking>(random() % 6);
  recipe.strided = one_in(2);
  recipe.listed = one_in(4);
  recipe.slopes = !d.mask.empty() && one_in(3);
  recipe.sinks = one_in(4);
  if (one_in(4)) recipe.scale = any(std::array{0.03F, -0.11F, 0.0F, 0.25F});
  if (one_in(5)) recipe.soft_cap = any(std::array{1.5F, 50.0F});
  return recipe;
}

AttentionRecipe small_prompt(uint32_t seed, const std::string& cache = "f16", int64_t keys = 150) {
  return {.description = {19, keys, 4, 2, 32, 32, 1, cache, cache, "f32", "f16"}, .seed = seed};
}

/// Emulation is some twenty times slower.
constexpr uint32_t attention_cases(uint32_t count) { return TFTUNE_EMULATED ? count / 4 : count; }

void check_any_shape(const AttentionMethods& methods) {
  for (uint32_t number = 0; number < attention_cases(132); ++number)
    check_attention(methods, AttentionCase(attention_recipe(number)));
}

void check_every_tile(const AttentionMethods& methods) {
  for (const AttentionDescription& description : {AttentionDescription{1, 203, 7, 1, 96, 96, 1, "q8_0", "q4_0"},
                                                  {23, 77, 3, 1, 72, 40, 1, "f16", "f32", "f32", "f16"},
                                                  {2, 35, 16, 2, 128, 160, 1, "bf16", "f16", "bf16"}})
    check_attention(methods, AttentionCase({description}), Tried::every_tile);
}

void check_every_pair_of_types(const AttentionMethods& methods) {
  uint32_t seed = 0;
  for (const std::string& k : cache_types()) {
    for (const std::string& v : cache_types())
      check_attention(methods, AttentionCase({.description = {5, 45, 2, 1, 64, 64, 1, k, v}, .seed = ++seed}));
  }
}

void check_lengths(const AttentionMethods& methods) {
  for (uint32_t number = 0; number < attention_cases(24); ++number) {
    AttentionRecipe recipe = attention_recipe(number);
    recipe.description.keys = 0;
    check_attention(methods, AttentionCase(recipe));
  }
  check_attention(methods, AttentionCase({.description = {2, 4099, 2, 1, 32, 32, 1, "q8_0", "f16", "f32", "f16"},
                                          .masking = Masking::window}));
  check_attention(methods, AttentionCase({.description = {1, 2501, 3, 1, 16, 16, 1, "f16", "f16"}}));
  check_attention(methods, AttentionCase({.description = {531, 37, 1, 1, 16, 16, 1, "f16", "f16"}}));
}

void check_masks(const AttentionMethods& methods) {
  for (uint32_t number = 0; number < 18; ++number) {
    AttentionRecipe recipe = small_prompt(number, "f16", 70);
    recipe.masking = static_cast<Masking>(number % 6);
    recipe.description.mask = std::array{"f32", "f16", "bf16"}[number / 6];
    recipe.description.mask_per_head = number % 5 == 0;
    recipe.slopes = number % 4 == 2;
    check_attention(methods, AttentionCase(recipe));
  }
}

void check_logits(const AttentionMethods& methods) {
  uint32_t seed = 0;
  for (const Logits logits : {Logits::huge, Logits::offset, Logits::scattered, Logits::rising, Logits::falling}) {
    for (const std::string& cache : cache_types()) {
      if (TFTUNE_EMULATED && cache != "f16") continue;
      AttentionRecipe recipe = small_prompt(++seed, cache, logits >= Logits::rising ? 401 : 150);
      recipe.description.queries = 5;
      recipe.description.mask = seed % 2 == 0 ? "f16" : "";
      recipe.logits = logits;
      recipe.sinks = seed % 3 == 0;
      recipe.soft_cap = cache == "bf16" && seed % 2 == 1 ? 30 : 0;
      check_attention(methods, AttentionCase(recipe));
    }
  }
}

void check_unseen_garbage(const AttentionMethods& methods) {
  for (uint32_t number = 0; number < attention_cases(40); ++number) {
    AttentionRecipe recipe = attention_recipe(1000 + number);
    recipe.description.keys = std::max<int64_t>(recipe.description.keys, 9);
    recipe.masking = static_cast<Masking>(number % 5);
    recipe.listed = recipe.listed || recipe.description.mask.empty();
    const AttentionCase clean(recipe);
    AttentionCase spoiled = clean;
    REQUIRE(spoiled.spoil_unseen_rows() > 0);
    check_attention(methods, spoiled, Tried::one_tile, &clean);
  }
}

void check_partly_seen_garbage(const AttentionMethods& methods) {
  for (uint32_t number = 0; number < attention_cases(30); ++number) {
    AttentionRecipe recipe = small_prompt(number, cache_types()[number % 5], 50);
    recipe.masking = std::array{Masking::causal, Masking::window, Masking::biased}[number / 2 % 3];
    recipe.description.mask_per_head = number % 4 == 3;
    recipe.soft_cap = number % 7 == 1 ? 20 : 0;
    const bool in_k = number % 2 == 0;
    const float value = std::array{NAN, INFINITY, -INFINITY}[number / 3 % 3];
    INFO(value, " in_k=", in_k);
    AttentionCase one(recipe);
    REQUIRE(one.spoil_partly_seen_rows(in_k, value) > 0);
    check_attention(methods, one);
  }
}

void check_float_mode(const AttentionMethods& methods) {
  AttentionRecipe recipe = small_prompt(1);
  recipe.soft_cap = 7;
  recipe.slopes = recipe.sinks = true;
  const AttentionCase one(recipe);
  for (const AttentionMethod& method : methods) {
    Config config = AttentionKnobs(method, recipe.description).tiles().front();
    config["key_parts"] = config["threads"] = 2;
    INFO(to_string(kernel_isa(method.context)), " ", to_string(config));
    const AttentionPlan plan(method.context, recipe.description, {.config = config});
    const AttentionRows nearest = attend(plan, one);
    for (const int mode : {FE_UPWARD, FE_TOWARDZERO}) {
      std::fesetround(mode);
      const AttentionRows y = attend(plan, one);
      const volatile float least = FLT_MIN, one_third = 1.0F / 3;
      const volatile float denormal = least / 2, sum = 1 + one_third * 0x1p-30F, difference = 1 - least;
      std::fesetround(FE_TONEAREST);
      CHECK(y.same_bits(nearest));
      CHECK(denormal > 0);
      CHECK((mode == FE_UPWARD ? sum > 1 : difference < 1));
    }
  }
}

}  // namespace

TEST_SUITE("attention") {
  TEST_CASE("any shape, types and strides are right, with the same bits on any threads") {
    check_any_shape(methods_without_amx());
  }
  TEST_CASE("every tile is right") { check_every_tile(methods_without_amx()); }
  TEST_CASE("K and V may have any two types") { check_every_pair_of_types(methods_without_amx()); }
  TEST_CASE("a plan runs on no keys, and on thousands") { check_lengths(methods_without_amx()); }
  TEST_CASE("every kind of mask is right in every type") { check_masks(methods_without_amx()); }
  TEST_CASE("logits may be huge, far from zero, or rise along the keys") { check_logits(methods_without_amx()); }
  TEST_CASE("garbage that no query sees changes no bit") { check_unseen_garbage(methods_without_amx()); }
  TEST_CASE("garbage that one query sees spoils no other") { check_partly_seen_garbage(methods_without_amx()); }
  TEST_CASE("the caller's floating-point mode changes no bit, and is kept") { check_float_mode(methods_without_amx()); }

  TEST_CASE("needs AMX: all of that holds for its method" * needs(attends_with_amx())) {
    for (const auto check : {check_any_shape, check_every_tile, check_every_pair_of_types, check_lengths, check_masks,
                             check_logits, check_unseen_garbage, check_partly_seen_garbage, check_float_mode})
      check({{context_for(Isa::avx512), "amx"}});
  }

  TEST_CASE("the default config is right") {
    for (uint32_t number = 0; number < attention_cases(24); ++number) {
      const AttentionCase one(attention_recipe(2000 + number));
      for (const Context& context : context_per_isa()) {
        const AttentionPlan plan(context, one.recipe.description);
        INFO(recipe_text(one.recipe), " ", to_string(plan.choice()));
        const AttentionMethod method{context, text_knob(plan.choice().config, "method")};
        CHECK(one.fault_in(attend(plan, one), method.in_bf16()) == "");
      }
    }
  }

  TEST_CASE("omitted heads, widths and types follow the others") {
    const Context& context = context_per_isa().back();
    const AttentionCase one({.description = {3, 20, 2, 2, 32, 32, 1, "q8_0", "q8_0"}});
    const AttentionPlan brief(context, {.queries = 3, .keys = 20, .heads = 2, .head = 32, .cache = "q8_0"});
    const AttentionPlan full(context, one.recipe.description);
    CHECK(brief.choice().problem == full.choice().problem);
    CHECK(brief.choice().problem.cache == CacheState::cold);
    CHECK(attend(brief, one).same_bits(attend(full, one)));
  }

  TEST_CASE("a growing cache needs a new plan only at each rung") {
    for (const auto& [keys, rung] : {std::pair{0, 256}, {1, 256}, {384, 256}, {385, 512}, {768, 512}, {769, 1024}})
      CHECK(AttentionPlan::rung_of(keys) == rung);
    const Context context = context_for(kernel_isa(context_per_isa().back()));
    AttentionDescription description = small_prompt(1).description;
    int64_t scratch = 0;
    const AttentionPlan first = AttentionPlan::cached(context, description);
    for (description.keys = 0; description.keys <= 3072; description.keys += 3) {
      const AttentionPlan plan = AttentionPlan::cached(context, description);
      CHECK(dimension(plan.choice().problem, "keys") == AttentionPlan::rung_of(description.keys));
      CHECK(first.scratch_bytes(description.keys) >= scratch);
      scratch = first.scratch_bytes(description.keys);
    }
    CHECK(context.plan_cache_statistics().misses == 4);
  }

  TEST_CASE("descriptions that differ in anything but the keys share no cached plan") {
    const Context context = context_for(kernel_isa(context_per_isa().back()));
    std::vector<AttentionDescription> all(11, small_prompt(1).description);
    all[1].queries = 1;
    all[2].heads = 2;
    all[3].kv_heads = 1;
    all[4].head = 64;
    all[5].value_head = 64;
    all[6].sequences = 2;
    all[7].cache = "bf16";
    all[8].value_cache = "bf16";
    all[9].dtype = "bf16";
    all[10].mask = "bf16";
    all.emplace_back(all[0]).mask_per_head = true;
    for (const AttentionDescription& description : all) AttentionPlan::cached(context, description);
    CHECK(context.plan_cache_statistics().entries == std::ssize(all));
  }

  TEST_CASE("a bad description is refused by name") {
    const auto refusal = [](const auto& spoil, const Config& config = {}) {
      AttentionDescription description = small_prompt(1).description;
      spoil(description);
      const Context& context = context_per_isa().back();
      std::string error = error_of([&] { AttentionPlan(context, description, {.config = config}); });
      CHECK(error.starts_with("attention: "));
      return error;
    };
    CHECK_HAS(refusal([](auto& d) { d.queries = -1; }), "queries");
    CHECK_HAS(refusal([](auto& d) { d.keys = -1; }), "keys");
    CHECK_HAS(refusal([](auto& d) { d.heads = -2; }), "heads");
    CHECK_HAS(refusal([](auto& d) { d.kv_heads = 3; }), "kv_heads");
    CHECK_HAS(refusal([](auto& d) { d.sequences = -1; }), "sequences");
    CHECK_HAS(refusal([](auto& d) { d.head = 0; }), "head");
    CHECK_HAS(refusal([](auto& d) { d.head = 36; }), "multiple of 8");
    CHECK_HAS(refusal([](auto& d) { d.head = max_head_width + 8; }), "1024");
    CHECK_HAS(refusal([](auto& d) { d.value_head = 12; }), "value_head");
    CHECK_HAS(refusal([](auto& d) { d.head = 40, d.cache = "q8_0"; }), "multiple of 32");
    CHECK_HAS(refusal([](auto& d) { d.value_head = 40, d.value_cache = "q4_0"; }), "multiple of 32");
    CHECK_HAS(refusal([](auto& d) { d.cache = "q4_k"; }), "q4_k");
    CHECK_HAS(refusal([](auto& d) { d.value_cache = "f64"; }), "f64");
    CHECK_HAS(refusal([](auto& d) { d.dtype = "q8_0"; }), "q8_0");
    CHECK_HAS(refusal([](auto& d) { d.mask = "bool"; }), "bool");
    CHECK_HAS(refusal([](auto& d) { d.queries = d.sequences = int64_t{1} << 40; }), "too large");
    for (const char* knob : {"tile", "query_block", "key_block", "head_block", "key_parts", "threads"})
      CHECK_HAS(refusal([](auto&) {}, {{knob, 0}}), knob);
    CHECK_HAS(refusal([](auto&) {}, {{"method", "guess"}}), "method");
  }

  TEST_CASE("bad arrays are refused by name, and nothing is written") {
    AttentionRecipe recipe = small_prompt(1);
    recipe.description.sequences = 2;
    recipe.strided = recipe.slopes = recipe.sinks = true;
    recipe.description.value_head = 64;
    const auto refusal = [&](const auto& spoil) {
      const AttentionCase one(recipe);
      AttentionRows y = one.blank_y();
      AttentionArrays arrays = one.arrays(y);
      spoil(arrays);
      std::string error = error_of([&] { AttentionPlan(context_per_isa().back(), recipe.description).run(arrays); });
      CHECK(y.same_bits(one.blank_y()));
      CHECK(error.starts_with("attention: "));
      return error;
    };
    recipe.description.keys = 9;
    CHECK_HAS(refusal([](auto& a) { a.q.bytes = a.q.bytes.subspan(1); }), " q ");
    CHECK_HAS(refusal([](auto& a) { a.k.bytes = a.k.bytes.subspan(1); }), " k ");
    CHECK_HAS(refusal([](auto& a) { a.v.bytes = a.v.bytes.subspan(1); }), " v ");
    CHECK_HAS(refusal([](auto& a) { a.y.bytes = a.y.bytes.subspan(1); }), " y ");
    CHECK_HAS(refusal([](auto& a) { a.mask.bytes = a.mask.bytes.subspan(1); }), "mask");
    CHECK_HAS(refusal([](auto& a) { a.mask.bytes = {}; }), "mask");
    CHECK_HAS(refusal([](auto& a) { a.keys = -1; }), "keys");
    CHECK_HAS(refusal([](auto& a) { a.keys = INT64_MAX; }), "keys");
    CHECK_HAS(refusal([](auto& a) { a.k_strides->token = -64; }), "negative");
    CHECK_HAS(refusal([](auto& a) { a.v_strides->token = int64_t{1} << 61; }), " v");
    CHECK_HAS(refusal([](auto& a) { a.y_strides->token = 0; }), " y");
    CHECK_HAS(refusal([](auto& a) { a.q.bytes = a.y.bytes; }), "y overlaps an input");
    CHECK_HAS(refusal([](auto& a) { a.scale = NAN; }), "scale");
    CHECK_HAS(refusal([](auto& a) { a.soft_cap = NAN; }), "soft_cap");
    CHECK_HAS(refusal([](auto& a) { a.sinks = a.sinks.subspan(1); }), "sinks");
    CHECK_HAS(refusal([](auto& a) { a.slopes = a.slopes.subspan(1); }), "slopes");
    const std::array<float, 4> not_positive{1, 1, 0, 1};
    CHECK_HAS(refusal([&](auto& a) { a.slopes = not_positive; }), "slope");
    recipe.listed = true;
    CHECK_HAS(refusal([](auto& a) { a.rows = a.rows.subspan(1); }), "rows");
    CHECK_HAS(refusal([](auto& a) { a.cache_rows = std::ranges::max(a.rows); }), "cache_rows");
    CHECK_HAS(refusal([](auto& a) { ++a.cache_rows; }), " k ");
    recipe.description.mask = "";
    recipe.slopes = false;
    CHECK_HAS(refusal([](auto& a) { a.mask = a.q; }), "mask");
  }
}

}  // namespace tftune::test
