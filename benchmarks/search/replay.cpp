// Replays recorded search spaces through the public tune(), and says how close to each optimum it comes.
// A space is a CSV file: a column for each knob, then time_ms, stddev_ms and status. A config with no row is illegal.
// With --batch or --from it drives the proposer itself, which tune() offers no way to do.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <random>
#include <span>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "tftune/tune.hpp"
#include "tune/search/proposer.hpp"

namespace tftune {
namespace {

class RecordedSpace {
 public:
  explicit RecordedSpace(const std::filesystem::path& file) {
    const std::vector<std::string> lines = split(trim(read_file(file, int64_t{1} << 30)), '\n');
    const std::vector<std::string> header = split(lines[0], ',');
    const size_t knobs = std::ranges::find(header, "time_ms") - header.begin();
    for (const std::string& line : std::span(lines).subspan(1)) {
      const std::vector<std::string> cells = split(line, ',');
      if (cells.size() != knobs + 3) reject("{}: '{}' lacks knobs, time_ms, stddev_ms or status", file.string(), line);
      Config config;
      for (size_t knob = 0; knob < knobs; ++knob) {
        int64_t number = 0;
        const bool whole = cells[knob].find_first_not_of("0123456789") == std::string::npos;
        if (whole) number = std::stoll(cells[knob]);
        const auto& value = config[header[knob]] = whole ? Config::mapped_type(number) : cells[knob];
        auto& values = kernel.knobs[header[knob]];
        if (std::ranges::count(values, value) == 0) values.push_back(value);
      }
      const double time = cells.back() == "ok" ? std::stod(cells[knobs]) : INFINITY;
      times_[key_of(config)] = time;
      optimum = std::min(optimum, time);
    }
  }

  bool legal(const Config& config) const { return times_.contains(key_of(config)); }

  /// Infinite for a config that fails.
  double time(const Config& config) const { return times_.at(key_of(config)); }

  /// As in tune(), the first value of each knob is its default. This must outlive the result.
  SearchSpace search_space() const {
    SearchSpace space{.defaults = {}, .knobs = {}, .seeds = {}, .legal = std::bind_front(&RecordedSpace::legal, this)};
    for (const auto& [name, values] : kernel.knobs) {
      space.defaults[name] = values.front();
      space.knobs.push_back({name, values});
    }
    return space;
  }

  UserKernel kernel{.name = "replay"};
  double optimum = INFINITY;

 private:
  static std::string key_of(const Config& config) {
    std::string key;
    for (const auto& [name, value] : config) {
      const auto* number = std::get_if<int64_t>(&value);
      key.append(number != nullptr ? fmt::format_int(*number).c_str() : std::get<std::string>(value).c_str()) += ',';
    }
    return key;
  }

  std::unordered_map<std::string, double> times_;
};

struct Replay {
  std::vector<std::filesystem::path> files;
  std::vector<int64_t> budgets{50, 200};
  uint64_t seeds = 20;
  double noise = 0;   ///< The standard deviation that is added to the logarithm of each time.
  int64_t batch = 0;  ///< How many configs are proposed before any is measured; 0 leaves that to tune().
  std::vector<std::filesystem::path> sources;  ///< Neighbouring spaces, or folders that hold them by the same names.
  int64_t history = 50;                        ///< The evaluations of the search of each neighbour.
  int64_t evaluations = 0;
  double seconds = 0;

  void parse(const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      const std::string value = argument.substr(argument.find('=') + 1);
      if (argument.starts_with("--seeds=")) {
        seeds = std::stoull(value);
      } else if (argument.starts_with("--noise=")) {
        noise = std::stod(value);
      } else if (argument.starts_with("--batch=")) {
        batch = std::stoll(value);
      } else if (argument.starts_with("--from=")) {
        sources.emplace_back(value);
      } else if (argument.starts_with("--history=")) {
        history = std::stoll(value);
      } else if (argument.starts_with("--evaluations=")) {
        budgets.clear();
        for (const std::string& budget : split(value, ',')) budgets.push_back(std::stoll(budget));
      } else {
        files.emplace_back(argument);
      }
    }
    if (files.empty()) {
      reject(
          "usage: tftune-replay [--evaluations=50,200] [--seeds=20] [--noise=0] [--batch=N] "
          "[--from=NEIGHBOUR.csv|FOLDER]... [--history=50] SPACE.csv...");
    }
  }

  double noisy(double time, std::mt19937_64& random) const {
    return time * std::exp(noise * std::normal_distribution()(random));
  }

  /// One sample of each proposed config.
  std::vector<Evaluation> drive(const RecordedSpace& recorded, const SearchSpace& space, int64_t budget,
                                uint64_t seed) const {
    std::mt19937_64 random(seed);
    ConfigProposer proposer(space, {}, random);
    std::vector<Evaluation> results;
    for (size_t told = 0; std::ssize(results) < budget;) {
      const auto config = proposer.next();
      if (!config) break;
      const double time = noisy(recorded.time(*config), random);
      results.push_back(std::isinf(time) ? Evaluation{*config, 0, Fault::run} : Evaluation{*config, time});
      if (std::ssize(results) % std::max<int64_t>(batch, 1) != 0) continue;
      for (; told < results.size(); ++told) proposer.tell(results[told]);
    }
    return results;
  }

  /// The true time of the config with the lowest sample. The neighbours' searches do not count as CPU time.
  double driven_time(const RecordedSpace& recorded, const std::vector<RecordedSpace>& neighbours, int64_t budget,
                     uint64_t seed) {
    SearchSpace space = recorded.search_space();
    for (const RecordedSpace& other : neighbours)
      space.neighbours.push_back(drive(other, other.search_space(), history, ~seed - space.neighbours.size()));
    const std::clock_t start = std::clock();
    std::vector<Evaluation> results = drive(recorded, space, budget, seed);
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    evaluations += std::ssize(results);
    std::erase_if(results, [](const Evaluation& result) { return result.fault != Fault::none; });
    return results.empty() ? INFINITY : recorded.time(std::ranges::min(results, {}, &Evaluation::cost).config);
  }

  /// The true time of the config that tune() returns.
  double tuned_time(RecordedSpace& space, int64_t budget, uint64_t seed) {
    space.kernel.constraint = [&](const Config& config, const Shape& /*shape*/) { return space.legal(config); };
    std::mt19937_64 random(~seed);
    const auto measure = [&](const Config& config) {
      ++evaluations;
      return noisy(space.time(config), random);
    };
    const std::clock_t start = std::clock();
    const TuneReport report = tune(space.kernel, {.measure = measure, .max_evaluations = budget, .seed = seed});
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    return space.time(report.best);
  }

  /// The mean over the seeds of the optimum over the time of the config that was found.
  double score(RecordedSpace& space, const std::vector<RecordedSpace>& neighbours, int64_t budget) {
    const bool driven = batch > 0 || !neighbours.empty();
    double sum = 0;
    for (uint64_t seed = 0; seed < seeds; ++seed)
      sum += space.optimum / (driven ? driven_time(space, neighbours, budget, seed) : tuned_time(space, budget, seed));
    return sum / static_cast<double>(seeds);
  }

  std::vector<RecordedSpace> neighbours_of(const std::filesystem::path& file, const RecordedSpace& space) const {
    std::vector<RecordedSpace> neighbours;
    for (const auto& source : sources) {
      const auto& knobs =
          neighbours.emplace_back(is_directory(source) ? source / file.filename() : source).kernel.knobs;
      const auto name = [](const auto& knob) { return knob.first; };
      if (!std::ranges::equal(knobs, space.kernel.knobs, {}, name, name))
        reject("{} has other knobs than {}", source.string(), file.string());
    }
    return neighbours;
  }

  void run() {
    fmt::print("{:<24}{:>8}\n", "evaluations", fmt::join(budgets, ""));
    std::vector<double> means(budgets.size());
    for (const auto& file : files) {
      RecordedSpace space(file);
      const std::vector<RecordedSpace> neighbours = neighbours_of(file, space);
      std::vector<double> scores;
      for (size_t index = 0; index < budgets.size(); ++index) {
        means[index] +=
            scores.emplace_back(score(space, neighbours, budgets[index])) / static_cast<double>(files.size());
      }
      fmt::print("{:<24}{:>8.3f}\n", file.stem().string(), fmt::join(scores, ""));
    }
    fmt::print("{:<24}{:>8.3f}\n", "mean", fmt::join(means, ""));
    fmt::print("{:.2f} ms of CPU time for each evaluation\n", 1e3 * seconds / static_cast<double>(evaluations));
  }
};

}  // namespace
}  // namespace tftune

int main(int argc, char** argv) try {
  tftune::Replay replay;
  replay.parse({argv + 1, argv + argc});
  replay.run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
