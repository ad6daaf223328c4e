// One benchmark whose time is spread over a dozen functions. changes.toml plants regressions in it.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

using Words = std::vector<std::string_view>;
using Values = std::vector<uint32_t>;

uint32_t mix(uint32_t value) {
  value = (value ^ (value >> 16)) * 0x45d9f3b;
  return value ^ (value >> 13);
}

Words split_words(std::string_view text) {
  Words words;
  size_t start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != ' ') continue;
    words.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  return words;
}

Values parse_numbers(const Words& words) {
  Values values;
  for (const std::string_view word : words) {
    uint32_t value = 0;
    for (const char digit : word) value = 10 * value + (digit - '0');
    values.push_back(value);
  }
  return values;
}

uint32_t checksum(std::string_view text) {
  uint32_t sum = 1;
  for (const char letter : text) sum = (sum ^ letter) * 16777619;
  return sum;
}

size_t count_distinct(const Values& values) {
  std::unordered_map<uint32_t, int> counts;
  for (const uint32_t value : values) ++counts[value % 509];
  return counts.size();
}

Values sort_sample(const Values& values) {
  Values sample(values.begin(), values.begin() + 1024);
  std::sort(sample.begin(), sample.end());
  return sample;
}

size_t rank_values(const Values& sorted, const Values& values) {
  size_t sum = 0;
  for (size_t at = 0; at < 1000; ++at) {
    sum += std::lower_bound(sorted.begin(), sorted.end(), values[at]) - sorted.begin();
  }
  return sum;
}

uint32_t window_peak(const Values& values) {
  uint32_t peak = 0;
  for (size_t at = 0; at + 32 < values.size(); ++at) {
    uint32_t sum = 0;
    for (size_t next = 0; next < 8; ++next) sum += values[at + next] % 1000;
    peak = std::max(peak, sum);
  }
  return peak;
}

size_t join_words(const Words& words) {
  std::string joined;
  for (const std::string_view word : words) {
    joined += word;
    if (joined.size() > 4000) joined.clear();
  }
  return joined.size();
}

size_t edit_distances(const Words& words) {
  size_t sum = 0;
  std::vector<size_t> row(16);
  for (size_t at = 1; at < 600; ++at) {
    const std::string_view one = words[at - 1];
    const std::string_view other = words[at];
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : one) {
      size_t corner = row[0]++;
      for (size_t column = 0; column < other.size(); ++column) {
        const size_t best = std::min({row[column] + 1, row[column + 1] + 1, corner + (letter != other[column])});
        corner = row[column + 1];
        row[column + 1] = best;
      }
    }
    sum += row[other.size()];
  }
  return sum;
}

uint32_t fill_buckets(const Values& values) {
  std::array<uint32_t, 256> buckets{};
  for (const uint32_t value : values) {
    uint32_t key = value;
    for (int round = 0; round < 2; ++round) key = mix(key);
    ++buckets[key % 256];
  }
  return *std::max_element(buckets.begin(), buckets.end());
}

uint32_t fingerprint(const Values& values) {
  uint32_t state = 0;
  for (const uint32_t value : values) state = mix(mix(state + value));
  return state;
}

double spread(const Values& values) {
  double sum = 0;
  for (const uint32_t value : values) sum += std::sqrt(value + sum);
  return sum;
}

void pipeline(benchmark::State& state) {
  std::string text;
  for (uint32_t index = 0; index < 4000; ++index) text += std::to_string(mix(index) % 1000000) + " ";
  while (state.KeepRunning()) {
    const Words words = split_words(text);
    const Values values = parse_numbers(words);
    benchmark::DoNotOptimize(checksum(text) + count_distinct(values) + rank_values(sort_sample(values), values) +
                             window_peak(values) + join_words(words) + edit_distances(words) + fill_buckets(values) +
                             fingerprint(values) + spread(values));
  }
}

BENCHMARK(pipeline);
BENCHMARK_MAIN();
