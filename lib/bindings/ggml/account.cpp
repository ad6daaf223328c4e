#include "bindings/ggml/account.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "bindings/ggml/variables.hpp"
#include "bindings/ggml/weight.hpp"

namespace tftune::ggml {

void Account::note(const Tensor& op, const std::function<Verdict()>& verdict) {
  const Tensor& w = *op.sources[0];
  const Tensor& owner = owner_of(w);
  const std::scoped_lock lock(mutex_);
  if (!counted_.emplace(&owner, owner.data, owner.type).second) return;
  const auto bytes = static_cast<int64_t>(host_.bytes(&owner));
  news_.all_bytes += bytes;
  const Verdict given = verdict();
  if (const auto* const served = std::get_if<WeightsDescription>(&given)) {
    news_.served_bytes += bytes;
    const int64_t used = host_.is_op(op, "MUL_MAT_ID") ? op.extents[1] : 0;
    news_.tensors[{served->format, served->n, served->k, served->experts, used, served->in_place}] += 1;
  } else {
    news_.left[std::get<std::string>(given)].insert(in_lower_case(host_.type_name(w.type)));
  }
  has_news_ = true;
}

/// At the rows of generation, or of a prompt's usual batches.
Source Account::best_source(const Kind& kind, int threads) const {
  const auto& [format, n, k, experts, used, in_place] = kind;
  Source best = Source::built_in;
  for (int64_t m = 1; m <= 512 && best != Source::exact; m += m < 16 ? 1 : m) {
    const MatmulDescription product{.weights = {format, n, k, experts, in_place}, .m = m, .experts_used = used};
    best = std::min(best, MatmulPlan(context_, product, {.threads = threads}).choice().source);
  }
  return best;
}

void Account::report(int threads) {
  if (!has_news_) return;
  const std::scoped_lock lock(mutex_);
  if (!has_news_.exchange(false)) return;
  const News news = std::exchange(news_, {});
  std::string line = fmt::format("took no weights from ggml {}", host_.version());
  const char* const where = host_.has_gpu ? " on the CPU" : "";
  if (host_.has_gpu && news.all_bytes == 0) line += ": the model's matrices are on the GPU";
  if (!news.tensors.empty()) {
    int64_t tensors = 0, in_place = 0, mistuned = 0;
    std::map<Source, int64_t> by_source;
    std::set<std::string> formats;
    for (const auto& [kind, count] : news.tensors) {
      tensors += count;
      in_place += std::get<bool>(kind) ? count : 0;
      const Source source = best_source(kind, threads);
      by_source[source] += count;
      Kind other = kind;
      std::get<bool>(other) = !std::get<bool>(kind);
      if (source == Source::built_in && best_source(other, threads) != Source::built_in) mistuned += count;
      formats.insert(std::get<std::string>(kind));
    }
    // Rounded down, so that 100% means all.
    const int64_t per_mille = 1000 * news.served_bytes / news.all_bytes;
    line = fmt::format(
        "took {} tensor{} ({:.0f} MiB of {}) from ggml {}: {:g}% of the matrices' bytes{}, {} in place and {} packed, "
        "with ",
        tensors, tensors == 1 ? "" : "s", news.served_bytes / 0x1p20, fmt::join(formats, ", "), host_.version(),
        per_mille / 10.0, where, in_place, tensors - in_place);
    line += by_source[Source::built_in] == tensors
                ? "default configs"
                : fmt::format("the profile's exact entries for {} and neighbours' for {}", by_source[Source::exact],
                              by_source[Source::nearest]);
    if (by_source[Source::built_in] % tensors > 0)
      line += fmt::format(", and defaults for {}", by_source[Source::built_in]);
    taken_ += tensors;
    untuned_ += by_source[Source::built_in];
    if (mistuned > 0)
      line += fmt::format("; {} were tuned for the other storage (see tune's --attr storage)", mistuned);
  }
  for (const auto& [reason, types] : news.left) line += fmt::format("; left {}: {}", fmt::join(types, ", "), reason);
  say(line);
  if (news.all_bytes > 0 && taken_ == 0) refuse_("the plug-in took no weights");
  // The installed profiles are not the user's, and need not apply.
  const std::filesystem::path profile = usual_profile_path();
  std::error_code missing;
  if (!std::filesystem::exists(profile, missing)) {
    if (!words_in("TFTUNE_PROFILE").empty()) refuse_(fmt::format("there is no profile {}", profile.string()).c_str());
  } else if (2 * untuned_ > taken_) {
    refuse_(fmt::format("{} has no entry for {} of the {} tensors, on these CPUs with {} threads", profile.string(),
                        untuned_, taken_, threads)
                .c_str());
  }
}

}  // namespace tftune::ggml
