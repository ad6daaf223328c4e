// The problems on which the suites that walk every op run it.
#pragma once

#include "tftune/problem.hpp"

namespace tftune::test {

Problem delta_net_of_sizes(int64_t tokens, int64_t heads, int64_t key_heads, int64_t head);
Problem attention_of_sizes(int64_t queries, int64_t keys, int64_t heads, int64_t kv_heads, int64_t head);

/// Small and awkward problems: odd sizes, tails, every attribute. `device` is "cpu" or "gpu". The caller sets the
/// problems' device and threads, and makes them canonical.
std::vector<Problem> small_problems(const std::string& op, const std::string& device);

}  // namespace tftune::test
