// Ten benchmarks for measuring the gate, each COPIES times. An iteration is 100 units of work, and UNITS in the one
// that SLOWED names.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <unordered_map>

namespace {

using Unit = std::function<double()>;

std::vector<uint32_t> random_words(size_t count) {
  std::vector<uint32_t> words(count);
  std::generate(words.begin(), words.end(), std::mt19937(1));
  return words;
}

/// The next piece of a long array in each call, so that the branch predictor cannot learn it.
template <class Work>
Unit on_pieces(size_t length, size_t total, Work work) {
  return [=, words = random_words(total), at = size_t{0}]() mutable {
    at = (at + length) % (total - length);
    return static_cast<double>(work(words.data() + at, words.data() + at + length));
  };
}

template <class Map>
Unit look_ups(size_t size) {
  Map map;
  for (const uint32_t word : random_words(size)) map[word % (2 * size)] = word;
  return on_pieces(100, 1 << 16, [=](const uint32_t* first, const uint32_t* last) {
    return std::count_if(first, last, [&](uint32_t word) { return map.count(word % (2 * size)) > 0; });
  });
}

Unit copies(size_t bytes, size_t total) {
  return [=, from = std::string(total, 'a'), to = std::string(total, 'b'), at = size_t{0}]() mutable {
    at = (at + bytes) % total;
    return *static_cast<char*>(std::memcpy(&to[at], &from[at], bytes));
  };
}

const std::map<std::string, std::function<Unit()>> makers{
    {"sort",
     [] {
       return on_pieces(200, 1 << 17, [](const uint32_t* first, const uint32_t* last) {
         std::vector<uint32_t> piece(first, last);
         std::sort(piece.begin(), piece.end());
         return piece[7];
       });
     }},
    {"hash",
     [] {
       return on_pieces(4000, 1 << 13, [](const uint32_t* first, const uint32_t* last) {
         return std::accumulate(first, last, 1U,
                                [](uint32_t hash, uint32_t word) { return (hash ^ word) * 16777619U; });
       });
     }},
    {"sines",
     [] {
       return on_pieces(300, 1 << 15, [](const uint32_t* first, const uint32_t* last) {
         return std::accumulate(first, last, 0.0,
                                [](double sum, uint32_t word) { return sum + std::sin(word * 1e-9); });
       });
     }},
    {"format",
     [] {
       return on_pieces(200, 1 << 15, [](const uint32_t* first, const uint32_t* last) {
         std::string text;
         std::for_each(first, last, [&](uint32_t word) { text += std::to_string(word); });
         return text.size();
       });
     }},
    {"allocate",
     [] {
       return on_pieces(100, 1 << 15, [](const uint32_t* first, const uint32_t* last) {
         std::vector<std::string> blocks;
         std::for_each(first, last, [&](uint32_t word) { blocks.emplace_back(word % 500, 'a'); });
         return blocks.back().size();
       });
     }},
    {"dot",
     [] {
       return on_pieces(4000, 1 << 13, [](const uint32_t* first, const uint32_t* last) {
         return std::inner_product(first, last, first, 0U);
       });
     }},
    {"tree", [] { return look_ups<std::map<uint32_t, uint32_t>>(2000); }},
    {"table", [] { return look_ups<std::unordered_map<uint32_t, uint32_t>>(5000); }},
    {"copy_in_l2", [] { return copies(1 << 16, 1 << 17); }},
    {"copy_64mib", [] { return copies(1 << 16, 1 << 26); }}};

std::string variable(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

}  // namespace

int main(int argc, char** argv) {
  for (int copy = 0; copy < std::stoi(variable("COPIES", "1")); ++copy) {
    for (const auto& maker : makers) {
      const std::string name = maker.first + "/" + std::to_string(copy);
      const int units = name == variable("SLOWED", "") ? std::stoi(variable("UNITS", "103")) : 100;
      benchmark::RegisterBenchmark(name.c_str(), [&maker, units, unit = Unit()](benchmark::State& state) mutable {
        if (!unit) unit = maker.second();
        while (state.KeepRunning()) {
          for (int done = 0; done < units; ++done) benchmark::DoNotOptimize(unit());
        }
      });
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
