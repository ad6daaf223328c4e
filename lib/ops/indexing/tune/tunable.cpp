// The trial of each indexing op is a look-up of whole rows: in a table of `rows` by `width`, or for the dynamic ops in
// the left or right half of a table twice as wide.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <unordered_map>

#include "base/threads.hpp"
#include "ops/indexing/problem.hpp"
#include "tune/measure/limit.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

/// The sizes of a trial's arrays. A strided problem has column-major slices, and a look-up's table is so too.
struct TrialGeometry {
  TrialGeometry(const CpuInfo& cpu, const Problem& problem)
      : dtype(parse_dtype(problem.dtype)),
        lookup(problem.shape.contains("indices")),
        strided(strided_window(problem)),
        rows(dimension(problem, "rows")),
        width(dimension(problem, "width")),
        count(lookup ? dimension(problem, "indices") : rows),
        table_width(lookup ? width : 2 * width),
        table_bytes(round_up(rows * table_width * size_of(dtype), cache_line_bytes)),
        slices_bytes(count * width * size_of(dtype)),
        copies(rotation_copies(cpu, problem, table_bytes)),
        // No real caller asks for the same rows twice running, so the sets of indices together cover the table.
        index_sets(lookup ? std::clamp<int64_t>(2 * rows / count, 2, std::max<int64_t>(2, 2 * mebi / count)) : 2) {}

  TensorLayout table() const { return matrix(rows, table_width, strided && lookup); }
  TensorLayout slices() const { return matrix(count, width, strided); }
  static TensorLayout matrix(int64_t rows, int64_t columns, bool by_columns) {
    return {{rows, columns}, {by_columns ? 1 : columns, by_columns ? rows : 1}};
  }
  int64_t set_size() const { return lookup ? count : 2; }

  DType dtype;
  bool lookup;
  bool strided;
  int64_t rows;
  int64_t width;
  int64_t count;
  int64_t table_width;
  int64_t table_bytes;
  int64_t slices_bytes;
  int64_t copies;
  int64_t index_sets;
};

/// Under Zipf's law with exponent 1, the logarithm of a row's number is uniform.
int64_t random_row(std::mt19937_64& random, int64_t rows, bool zipf) {
  if (!zipf) return static_cast<int64_t>(random() % rows);
  const double uniform = static_cast<double>(random() >> 11) * 0x1p-53;
  return std::min(static_cast<int64_t>(std::pow(rows + 1.0, uniform)), rows) - 1;
}

/// A matrix of any type, whose elements are small whole numbers or just bits.
class TrialMatrix {
 public:
  TrialMatrix(std::byte* data, const TensorLayout& layout, DType dtype)
      : data_(data), dtype_(dtype), row_step_(layout.strides[0] * size_), column_step_(layout.strides[1] * size_) {}

  uint64_t bits(int64_t row, int64_t column) const {
    uint64_t word = 0;
    std::memcpy(&word, data_ + row * row_step_ + column * column_step_, size_);
    return word;
  }

  uint64_t bits_of(int64_t value) const {
    if (dtype_ == DType::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
    if (dtype_ == DType::f64) return std::bit_cast<uint64_t>(static_cast<double>(value));
    return size_ == 4 ? static_cast<uint32_t>(value) : static_cast<uint64_t>(value);
  }

  void set(int64_t row, int64_t column, int64_t value) const {
    const uint64_t word = bits_of(value);
    std::memcpy(data_ + row * row_step_ + column * column_step_, &word, size_);
  }

 private:
  std::byte* data_;
  DType dtype_;
  int64_t size_ = size_of(dtype_);
  int64_t row_step_;
  int64_t column_step_;
};

class IndexingTrial : public Trial {
 public:
  IndexingTrial(Context context, const Problem& problem)
      : context_(std::move(context)),
        problem_(problem),
        sizes_(context_.cpu(), problem),
        distribution_(sizes_.lookup && problem.attributes.at("distribution") == "zipf" ? IndexDistribution::zipf
                                                                                       : IndexDistribution::uniform),
        tables_(operand_buffer("table", sizes_.copies * sizes_.table_bytes)),
        slices_(operand_buffer("slices", sizes_.slices_bytes)),
        indices_{0, 0, 0, sizes_.width} {
    // Nonzero, since some CPUs store zeros over zeros faster. Any two of these floats also form a normal double.
    fill_random(elements_of<float>(tables_), 1, 1, 2, problem.threads);
    if (!sizes_.lookup) return;
    indices_.resize(sizes_.index_sets * sizes_.count);
    std::mt19937_64 random(sizes_.rows);
    for (int64_t& row : indices_) row = random_row(random, sizes_.rows, distribution_ == IndexDistribution::zipf);
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, call = make_call(config)] { call(next()); });
  }

 protected:
  struct Operands {
    std::span<std::byte> table;
    std::span<const int64_t> indices;
  };
  using Call = std::function<void(const Operands&)>;

  virtual Call make_call(const Config& config) const = 0;

  Operands next() {
    const int64_t turn = rotation_.next(INT64_MAX);
    return {
        {tables_.as<std::byte>() + turn % sizes_.copies * sizes_.table_bytes, static_cast<size_t>(sizes_.table_bytes)},
        std::span(indices_).subspan(turn % sizes_.index_sets * sizes_.set_size(), sizes_.set_size())};
  }

  std::span<std::byte> slices() const { return elements_of<std::byte>(slices_); }

  /// Where row `index` of the slices lies in the table.
  std::pair<int64_t, int64_t> place(const Operands& operands, int64_t index) const {
    return sizes_.lookup ? std::pair(operands.indices[index], int64_t{0}) : std::pair(index, operands.indices[1]);
  }

  /// Plain copies of as many bytes as the slices have, between them and the tables, in pieces if those are smaller:
  /// the C library's, and the kernels' own with and without streaming stores.
  std::vector<Timer> copy_probes(bool to_table) {
    const int64_t bytes = std::min(sizes_.slices_bytes, sizes_.table_bytes);
    const double share = static_cast<double>(sizes_.slices_bytes) / round_up(sizes_.slices_bytes, bytes);
    std::vector<Timer> probes;
    const auto add = [&](const ByteCopy& copy) {
      const Timer timer = wall_timer([=, this] {
        for (int64_t done = 0; done < sizes_.slices_bytes; done += bytes) {
          const auto stretch = slices().subspan(std::min(done, sizes_.slices_bytes - bytes), bytes);
          const std::span table(tables_.as<std::byte>() + rotation_.next(tables_.bytes() / bytes) * bytes, bytes);
          to_table ? copy(stretch, table) : copy(table, stretch);
        }
      });
      probes.push_back(scaled_timer(share, timer));
    };
    std::ranges::for_each(library_copies(problem_.threads, bytes), add);
    for (const char* stores : {"cached", "streaming"}) {
      const DynamicSlicePlan plan(context_, {.operand = {{bytes / 4}}, .slice_sizes = {bytes / 4}},
                                  plan_options(problem_, {{"stores", stores}}));
      add([plan](auto from, auto to) { plan.run(from, std::array<int64_t, 1>{}, to); });
    }
    return probes;
  }

  Context context_;
  Problem problem_;
  TrialGeometry sizes_;
  IndexDistribution distribution_;
  Buffer tables_;
  Buffer slices_;

 private:
  std::vector<int64_t> indices_;
  Rotation rotation_;
};

class ReadingTrial final : public IndexingTrial {
 public:
  ReadingTrial(Context context, const Problem& problem) : IndexingTrial(std::move(context), problem) {
    zero(slices_, problem.threads);
  }

  std::optional<std::string> check(const Config& config) override {
    constexpr uint32_t poison = UINT32_MAX;  // A NaN, which the table has none of.
    const std::span words = elements_of<uint32_t>(slices_);
    std::memset(words.data(), 0xFF, words.size_bytes());
    const Operands operands = next();
    make_call(config)(operands);
    if (const auto left = std::ranges::find(words, poison); left != words.end()) {
      return fmt::format("byte {} of the output was not written", 4 * (left - words.begin()));
    }
    const TrialMatrix table(operands.table.data(), sizes_.table(), sizes_.dtype);
    const TrialMatrix out(slices().data(), sizes_.slices(), sizes_.dtype);
    for (const int64_t element : sample_indices(sizes_.count * sizes_.width, 32 * kibi)) {
      const auto [index, column] = std::pair(element / sizes_.width, element % sizes_.width);
      const auto [row, first] = place(operands, index);
      if (out.bits(index, column) != table.bits(row, first + column)) {
        return fmt::format("out[{}, {}] is not operand[{}, {}]", index, column, row, first + column);
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override { return copy_probes(false); }

 private:
  Call make_call(const Config& config) const override {
    const auto call = [this](const auto& plan) -> Call {
      return [this, plan](const Operands& operands) { plan.run(operands.table, operands.indices, slices()); };
    };
    const PlanOptions options = plan_options(problem_, config);
    if (!sizes_.lookup) {
      return call(DynamicSlicePlan(context_,
                                   {.dtype = sizes_.dtype,
                                    .operand = sizes_.table(),
                                    .slice_sizes = {sizes_.rows, sizes_.width},
                                    .out = sizes_.slices()},
                                   options));
    }
    return call(GatherPlan(context_,
                           {.dtype = sizes_.dtype,
                            .operand = sizes_.table(),
                            .indices = {{sizes_.count}},
                            .offset_dims = {1},
                            .collapsed_slice_dims = {0},
                            .start_index_map = {0},
                            .index_vector_dim = 1,
                            .slice_sizes = {1, sizes_.width},
                            .out = sizes_.slices(),
                            .distribution = distribution_},
                           options));
  }
};

/// Works in place. The values that are checked are small whole numbers, for which every type's arithmetic is exact.
class WritingTrial final : public IndexingTrial {
 public:
  WritingTrial(Context context, const Problem& problem)
      : IndexingTrial(std::move(context), problem),
        combiner_(sizes_.lookup ? parse_combiner(problem.attributes.at("combiner")) : Combiner::replace) {
    const TrialMatrix updates(slices().data(), sizes_.slices(), sizes_.dtype);
    parallel_parts(problem.threads, sizes_.count, [&](Range range) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        for (int64_t column = 0; column < sizes_.width; ++column) updates.set(index, column, update(index, column));
      }
    });
  }

  std::optional<std::string> check(const Config& config) override {
    const Operands operands = next();
    const TrialMatrix table(operands.table.data(), sizes_.table(), sizes_.dtype);
    const std::vector<int64_t> columns = sample_indices(sizes_.table_width, 64);
    // Some rows that are updated, and some that may not be.
    std::vector<int64_t> rows = sample_indices(sizes_.rows, 64);
    for (const int64_t index : sample_indices(sizes_.count, 512)) rows.push_back(place(operands, index).first);
    std::unordered_map<int64_t, std::vector<int64_t>> expected;
    for (const int64_t row : rows) {
      std::vector<int64_t>& values = expected[row] = {};
      for (const int64_t column : columns) {
        values.push_back(1 + hashed(row, column, 2) % 1000);
        table.set(row, column, values.back());
      }
    }
    for (int64_t index = 0; index < sizes_.count; ++index) {
      const auto [row, first] = place(operands, index);
      const auto values = expected.find(row);
      for (size_t sample = 0; values != expected.end() && sample < columns.size(); ++sample) {
        const int64_t column = columns[sample] - first;
        if (column >= 0 && column < sizes_.width) combine(values->second[sample], update(index, column));
      }
    }
    make_call(config)(operands);
    for (const auto& [row, values] : expected) {
      for (size_t sample = 0; sample < columns.size(); ++sample) {
        if (table.bits(row, columns[sample]) != table.bits_of(values[sample])) {
          return fmt::format("out[{}, {}] is not {}", row, columns[sample], values[sample]);
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override { return copy_probes(true); }

 private:
  static int64_t hashed(int64_t row, int64_t column, uint32_t seed) {
    return static_cast<int64_t>(random_value(row * 1021 + column, seed, 0, mebi));
  }

  /// Sums and products of any number of these stay small.
  int64_t update(int64_t index, int64_t column) const {
    const int64_t random = hashed(index, column, 3);
    const int64_t sign = random % 2 == 0 ? 1 : -1;
    return combiner_ == Combiner::mul ? sign : combiner_ == Combiner::add ? sign * (1 + random / 2 % 4) : random % 1000;
  }

  void combine(int64_t& value, int64_t with) const {
    switch (combiner_) {
      case Combiner::add: value += with; break;
      case Combiner::mul: value *= with; break;
      case Combiner::min: value = std::min(value, with); break;
      case Combiner::max: value = std::max(value, with); break;
      case Combiner::replace: value = with; break;
    }
  }

  Call make_call(const Config& config) const override {
    const PlanOptions options = plan_options(problem_, config);
    if (!sizes_.lookup) {
      const DynamicUpdateSlicePlan plan(
          context_, {.dtype = sizes_.dtype, .operand = sizes_.table(), .update = sizes_.slices()}, options);
      return [this, plan](const Operands& operands) {
        plan.run(operands.table, slices(), operands.indices, operands.table);
      };
    }
    const ScatterPlan plan(context_,
                           {.combiner = combiner_,
                            .dtype = sizes_.dtype,
                            .operand = sizes_.table(),
                            .indices = {{sizes_.count}},
                            .updates = sizes_.slices(),
                            .update_window_dims = {1},
                            .inserted_window_dims = {0},
                            .scatter_dims_to_operand_dims = {0},
                            .index_vector_dim = 1,
                            .distribution = distribution_},
                           options);
    return [this, plan](const Operands& operands) {
      plan.run(operands.table, operands.indices, slices(), operands.table);
    };
  }

  Combiner combiner_;
};

class IndexingTunable final : public Tunable {
 public:
  explicit IndexingTunable(const Op& op) : op_(op) {}

  const Op& op() const override { return op_; }

  /// GPT-2's token embedding, and single elements; or the keys of 32 heads at 512 positions.
  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    if (!lookup()) return {with_shape(base, {{"rows", {32}}, {"width", {512 * 128}}})};
    const Shape embedding{{"rows", {50257}}, {"width", {768}}, {"indices", {8192}}};
    return {with_shape(base, embedding, {{"distribution", "uniform"}}),
            with_shape(base, embedding, {{"distribution", "zipf"}}),
            with_shape(base, {{"rows", {4 * mebi}}, {"width", {1}}, {"indices", {64 * kibi}}})};
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    std::vector<Knob> knobs{{"prefetch", {0, 8, 16, 32, 64, 128, 256}}, threads_knob(machine, problem)};
    const bool whole_lines = !strided_window(problem) && dimension(problem, "width") >= 32;
    if (whole_lines) knobs.push_back({"streams", {1, 2, 4, 8, 16}});
    if (&op_ == &scatter_op()) {
      if (problem.threads > 1 && dimension(problem, "width") > 1) knobs.push_back({"split", {"rows", "columns"}});
      return knobs;
    }
    knobs.push_back({"block", {4 * kibi, 16 * kibi, 64 * kibi, 256 * kibi, mebi}});
    if (whole_lines) knobs.push_back({"stores", {"cached", "streaming"}});
    return knobs;
  }

  /// A loop of memcpy calls, or of additions, on all threads.
  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    Config plain{{"prefetch", 0}, {"streams", 1}, {"threads", problem.threads}};
    if (&op_ != &scatter_op()) plain["stores"] = "cached";
    return {plain};
  }

  /// Each element is read and written, and a combiner also reads what was there.
  Work work(const Problem& problem) const override {
    const bool combines = &op_ == &scatter_op() && problem.attributes.at("combiner") != "replace";
    return {.bytes = (combines ? 3 : 2) * moved_elements(problem) * size_of(parse_dtype(problem.dtype)) +
                     (lookup() ? 8.0 * dimension(problem, "indices") : 0)};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const TrialGeometry sizes(machine.cpu, problem);
    return static_cast<double>(sizes.copies) * sizes.table_bytes + sizes.slices_bytes +
           8.0 * sizes.index_sets * sizes.set_size();
  }

  /// Fewer rows of a smaller table, which rotation keeps out of the caches.
  Problem slice(const Problem& problem, double fraction) const override {
    Problem part = problem;
    for (auto& [name, extents] : part.shape) {
      if (name != "width") extents = {std::max<int64_t>(1, static_cast<int64_t>(extents.front() * fraction))};
    }
    part.cache = CacheState::cold;
    return part;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    if (problem.op == "gather" || problem.op == "dynamic_slice")
      return std::make_unique<ReadingTrial>(context, problem);
    return std::make_unique<WritingTrial>(context, problem);
  }

 private:
  bool lookup() const { return &op_ == &gather_op() || &op_ == &scatter_op(); }

  const Op& op_;
};

template <const Op& (*op)()>
const Tunable& indexing_tunable() {
  static const IndexingTunable tunable(op());
  return tunable;
}

}  // namespace

const Tunable& gather_tunable() { return indexing_tunable<gather_op>(); }
const Tunable& scatter_tunable() { return indexing_tunable<scatter_op>(); }
const Tunable& dynamic_slice_tunable() { return indexing_tunable<dynamic_slice_op>(); }
const Tunable& dynamic_update_slice_tunable() { return indexing_tunable<dynamic_update_slice_op>(); }

}  // namespace tftune
