#include "tune/workload/line.hpp"

namespace tftune {

Problem Line::at(Problem problem, int64_t extent) const {
  problem.shape.at(dimension).at(place) = extent;
  return problem;
}

Line usual_line(const Job& job) {
  const OpSpec& op = job.tunable->op().spec();
  return {op.varying.empty() ? op.dimensions.front().name : op.varying};
}

std::vector<Line> lines_through(const std::vector<Job>& jobs) {
  struct Members {
    size_t count = 0;
    int64_t least = max_elements, most = 1;
  };
  const auto for_each_line = [](const Job& job, const auto& visit) {
    for (const auto& [name, extents] : job.problem.shape) {
      for (size_t place = 0; place < extents.size(); ++place) visit(Line{name, place});
    }
  };
  std::map<std::string, Members> members;
  for (const Job& job : jobs) {
    for_each_line(job, [&](const Line& line) {
      Members& on = members[line.name(job.problem)];
      on = {on.count + 1, std::min(on.least, line.extent_of(job.problem)),
            std::max(on.most, line.extent_of(job.problem))};
    });
  }
  std::vector<Line> lines;
  for (const Job& job : jobs) {
    const auto on = [&](const Line& line) { return members.at(line.name(job.problem)); };
    Line best = usual_line(job);
    if (on(best).count == 1) {
      for_each_line(job, [&](const Line& line) {
        if (on(line).count > on(best).count) best = line;
      });
    }
    lines.push_back({best.dimension, best.place, on(best).least, on(best).most});
  }
  return lines;
}

}  // namespace tftune
