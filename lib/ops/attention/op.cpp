#include "ops/attention/op.hpp"

#include "base/fail.hpp"
#include "machine/cpu.hpp"
#include "machine/cpu_identity.hpp"
#include "ops/list.hpp"

namespace tftune {
namespace {

OpSpec attention_spec() {
  std::vector<std::string> value_types = cache_types();
  value_types.insert(value_types.begin(), "same");
  return {
      .name = "attention",
      .summary = "Y = softmax(Q * K transposed * scale + mask) * V, on a cache of keys and values",
      .devices = {"cpu"},
      .dtypes = {"f32"},
      .dimensions = {{"queries", "the new tokens of a sequence"},
                     {"keys", "the tokens in its cache, the new ones included"},
                     {"heads", "the heads of a query"},
                     {"kv_heads", "the heads of a key; they divide the heads"},
                     {"head", "the width of a head of Q and K"},
                     {"value_head", "the width of a head of V (default: head)", true},
                     {"sequences", "how many sequences one call serves", true}},
      .attributes = {{"cache", "the type of K", cache_types(), true}, {"value_cache", "the type of V", value_types}},
      .knobs = {{.name = "method",
                 .meaning = "dot products on the cache in place (direct), or tiles on blocks that are converted "
                            "once (fma, bf16, amx)",
                 .local = true},
                {"tile", "the rows of a tile, each one head of one query; not used by direct"},
                {"query_block", "the most queries in a thread's piece of work"},
                {"head_block", "the most key-value heads in a piece; only direct takes more than one"},
                {"key_block", "the keys that a piece takes at a time"},
                {"key_parts", "the most parts of the keys that different threads take"},
                {"threads", "how many threads share the work"}},
      .varying = "keys"};
}

bool has_direct_form(const AttentionDescription& sizes) { return sizes.head % 16 == 0 && sizes.value_head % 16 == 0; }

AttentionMethod tiled_method(const CpuInfo& cpu) {
  if (kernel_isa(cpu) != Isa::avx512) return AttentionMethod::fma;
  if (has_extension(cpu, "amx_tile")) return AttentionMethod::amx;
  // Intel's instruction for pairs of bf16 has half the rate of its FMAs.
  const bool pairs = has_extension(cpu, "avx512_bf16") && CpuIdentity(cpu).vendor != CpuVendor::intel;
  return pairs ? AttentionMethod::bf16 : AttentionMethod::fma;
}

AttentionMethod default_method(const CpuInfo& cpu, const AttentionDescription& sizes) {
  const int64_t group = sizes.heads / sizes.kv_heads, rows = sizes.queries * group;
  const AttentionMethod tiles = tiled_method(cpu);
  const bool direct = is_direct_faster(tiles, group, rows, 1, round_up(rows, float_lanes(kernel_isa(cpu))));
  return direct && has_direct_form(sizes) ? AttentionMethod::direct : tiles;
}

class AttentionOp final : public Op {
 public:
  using Op::Op;

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    const AttentionMethod method = default_method(machine.cpu, sizes);
    const bool direct = method == AttentionMethod::direct;
    const int64_t lanes = float_lanes(kernel_isa(machine.cpu));
    // On AMX, a narrow tile leaves more of L1 to the softmax, and was a tenth faster.
    const int64_t tile = lanes * (method == AttentionMethod::amx ? 1 : most_tile_vectors(method));
    const int64_t group = sizes.heads / sizes.kv_heads, width = sizes.head + sizes.value_head;
    const double numbers = 1.0 * sizes.sequences * sizes.keys * sizes.kv_heads * width;
    const double product_ns = (method == AttentionMethod::amx ? 0.03 : 0.2) / lanes;
    const int64_t threads =
        threads_for(machine.cpu, problem.threads, numbers * (0.1 + product_ns * sizes.queries * group));

    // Each thread should get two pieces, so that a slow one holds nobody up. A few threads are faster on a short cache
    // with one part of the keys each.
    const bool part_each = direct && sizes.keys <= 512 && sizes.keys >= 128 * threads;
    const int64_t wanted = divide_up(threads > 1 && !part_each ? 2 * threads : threads, sizes.sequences);
    int64_t query_block = sizes.queries, head_block = 1;
    if (direct) {
      // Whole rows are read faster than single heads. But a short cache is not worth the joining of many parts.
      const bool whole_rows = part_each || (sizes.keys >= 64 * wanted && sizes.keys > 512);
      head_block = whole_rows ? sizes.kv_heads : divide_up(sizes.kv_heads, wanted);
    } else {
      // A piece's queries and sums stay in L2. Few rows are not worth the converting of a long cache.
      const int64_t fitting = core_cache_bytes(machine.cpu, 2) / (4 * width);
      const int64_t even = divide_up(sizes.queries * group, divide_up(wanted, sizes.kv_heads));
      const int64_t least = sizes.keys >= 2048 ? 256 : 64;
      const int64_t rows = std::min({std::max(even, least), std::max<int64_t>(fitting, 128), int64_t{1024}});
      query_block = std::min(divide_up(round_up(rows, tile), group), sizes.queries);
    }
    const int64_t pieces = divide_up(sizes.queries, query_block) * divide_up(sizes.kv_heads, head_block);
    const int64_t most_parts = std::clamp<int64_t>(sizes.keys / (direct ? 64 : 256), 1, 256);
    const bool enough = !part_each && sizes.keys <= (direct ? 256 : 512) && 4 * pieces >= wanted;
    return {{"method", std::string(attention_methods[static_cast<int>(method)].name)},
            {"tile", tile},
            {"query_block", query_block},
            {"head_block", head_block},
            {"key_block", direct || method == AttentionMethod::fma ? 128 : 256},
            {"key_parts", enough ? 1 : std::min(divide_up(wanted, pieces), most_parts)},
            {"threads", threads}};
  }

  CacheState usual_cache(const Problem& /*problem*/) const override { return CacheState::cold; }

 private:
  void normalize(Problem& problem) const override {
    const AttentionDescription sizes = attention_description(problem);
    if (sizes.heads % sizes.kv_heads != 0)
      reject("attention: kv_heads must divide the {} heads; got {}", sizes.heads, sizes.kv_heads);
    for (const auto& [name, width, type] :
         {std::tuple("head", sizes.head, sizes.cache), std::tuple("value_head", sizes.value_head, sizes.value_cache)}) {
      const int64_t multiple = is_quantised(cache_type(type)) ? 32 : 8;
      if (width % multiple != 0 || width > max_head_width) {
        reject("attention: with a cache of {}, {} must be a multiple of {} up to {}; got {}", type, name, multiple,
               max_head_width, width);
      }
    }
    if (sizes.keys > INT32_MAX) reject("attention: keys must be below 2^31; got {}", sizes.keys);
    checked_elements(std::array{sizes.sequences, sizes.queries, sizes.heads, max_head_width}, "attention: Q");
    checked_elements(std::array{sizes.sequences, sizes.keys, sizes.kv_heads, max_head_width}, "attention: the cache");
    if (sizes.value_head == sizes.head) problem.shape.erase("value_head");
    if (sizes.value_cache == sizes.cache) problem.attributes["value_cache"] = "same";
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    const Isa isa = kernel_isa(machine.cpu);
    std::vector<Config::mapped_type> methods;
    for (const AttentionMethodFacts& facts : attention_methods) {
      const bool legal = facts.method == AttentionMethod::direct ? has_direct_form(attention_description(problem))
                         : isa != Isa::avx512                    ? facts.method != AttentionMethod::amx
                                              : facts.extension.empty() || has_extension(machine.cpu, facts.extension);
      if (legal) methods.emplace_back(std::string(facts.name));
    }
    if (auto reason = not_among(config, "method", methods)) return reason;
    // AMX's tiles are narrower, and it takes the widest that it has.
    const int64_t lanes = float_lanes(isa), widest = lanes * most_tile_vectors(AttentionMethod::fma);
    if (auto reason = outside_range(config, "tile", lanes, widest, lanes)) return reason;
    if (auto reason = outside_range(config, "key_block", granule_keys, most_block_keys, granule_keys)) return reason;
    if (auto reason = outside_range(config, "query_block", 1, max_elements)) return reason;
    if (auto reason = outside_range(config, "head_block", 1, max_elements)) return reason;
    return outside_range(config, "key_parts", 1, 256);
  }
};

}  // namespace

const std::vector<std::string>& cache_types() {
  static const std::vector<std::string> names{"f16", "bf16", "f32", "q8_0", "q4_0"};
  return names;
}

CacheType cache_type(std::string_view name) {
  return static_cast<CacheType>(index_among(cache_types(), name, "attention: the type of a cache"));
}

const AttentionMethodFacts* method_of(const Config& config) {
  const auto* const name = config.contains("method") ? std::get_if<std::string>(&config.at("method")) : nullptr;
  if (name == nullptr) return nullptr;
  const auto* const found = std::ranges::find(attention_methods, *name, &AttentionMethodFacts::name);
  return found == attention_methods.end() ? nullptr : found;
}

AttentionDescription attention_description(const Problem& problem) {
  const std::string& cache = problem.attributes.at("cache");
  const std::string& value_cache = problem.attributes.at("value_cache");
  return {.queries = dimension(problem, "queries"),
          .keys = dimension(problem, "keys"),
          .heads = dimension(problem, "heads"),
          .kv_heads = dimension(problem, "kv_heads"),
          .head = dimension(problem, "head"),
          .value_head = dimension(problem, problem.shape.contains("value_head") ? "value_head" : "head"),
          .sequences = dimension(problem, "sequences"),
          .cache = cache,
          .value_cache = value_cache == "same" ? cache : value_cache};
}

const Op& attention_op() {
  static const AttentionOp op(attention_spec());
  return op;
}

}  // namespace tftune
