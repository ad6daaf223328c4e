#include "tune/worker/build_info.hpp"

#include "problem/json.hpp"
#include "problem/text.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

Selection selection_from(const Json& json) {
  Selection selection{.ops = json.at("ops"),
                      .dtype = json.at("dtype"),
                      .attributes = json.at("attributes"),
                      .device = json.at("device"),
                      .threads = json.at("threads")};
  const std::string& cache = text_at(json, "cache");
  if (!cache.empty()) selection.cache = cache == "cold" ? CacheState::cold : CacheState::hot;
  return selection;
}

}  // namespace

Json suite_request(const Selection& selection) {
  return {{"suite",
           {{"ops", selection.ops},
            {"dtype", selection.dtype},
            {"attributes", selection.attributes},
            {"device", selection.device},
            {"threads", selection.threads},
            {"cache", selection.cache ? to_string(*selection.cache) : ""}}}};
}

const Context& BuildInfoServer::context() {
  if (!context_) context_.emplace(ContextOptions{.profile = profile_});
  return *context_;
}

std::optional<Json> BuildInfoServer::answer(const Json& request) {
  if (request.contains("hello")) {
    profile_ = request.value("profile", "");
    Json reply{{"protocols", Json::array({worker_protocol})}, {"version", version()}};
    for (const Op* op : all_ops()) reply["ops"].push_back(op->spec().name);
    return reply;
  }
  if (request.contains("suite")) {
    const Workload workload = select_workload(devices_of(context()), selection_from(request["suite"]), false);
    Json reply{{"notes", workload.notes}};
    for (const Job& job : workload.jobs) reply["problems"].push_back(problem_json(job.problem));
    return reply;
  }
  if (request.contains("choose")) {
    const Problem problem = problem_from(request["choose"]);
    const Choice choice = profile_of(context()).choose(require_op(problem.op), problem, plan_options(problem, {}));
    return Json{{"config", config_json(choice.config)}};
  }
  return std::nullopt;
}

}  // namespace tftune
