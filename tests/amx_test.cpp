#include "machine/amx.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <thread>

#include "problem/op.hpp"
#include "support/common.hpp"
#include "tftune/matmul.hpp"

namespace tftune::test {
namespace {

#if defined(__x86_64__)
bool has_tiles() { return can_run(Isa::avx512) && has_extension({.isa = detect_extensions()}, "amx_tile"); }

/// Multiplies 40 x 32 ones by 32 ones, and gives the plan's choice.
Choice sum_ones(const Context& context) {
  const std::vector<uint16_t> w(32, 0x3F80);
  const std::vector<float> x(40 * w.size(), 1);
  std::vector<float> y(40);
  const MatmulPlan plan(context, {{"bf16", 1, 32}, 40}, {.config = {{"threads", 1}}});
  plan.run(Weights(context, std::as_bytes(std::span(w)), {"bf16", 1, 32}), {x, y});
  CHECK(y == std::vector<float>(40, 32));
  return plan.choice();
}

/// The test's process may have the permission already, so a filter gives this thread the answer that Linux would give.
bool refuse_permissions() {
  sock_filter steps[]{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_arch_prctl, 0, 1),
                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSPC),
                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{4, steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

std::array<uint8_t, 64> tile_shape() {
  std::array<uint8_t, 64> shape{};
  asm volatile("sttilecfg %0" : "=m"(shape));
  return shape;
}
#endif

}  // namespace

TEST_SUITE("amx") {
  TEST_CASE("the permission is granted only where the CPU has tile registers") {
    CHECK((!amx_permitted() || has_extension({.isa = detect_extensions()}, "amx_tile")));
  }

#if defined(__x86_64__)
  TEST_CASE("needs AMX: a plan that is refused the permission runs another tier, and says so" * needs(has_tiles())) {
    const Context context = context_for(Isa::avx512);
    CHECK(text_knob(sum_ones(context).config, "microkernel") == "amx_bf16_32x32");
    std::thread([&] {
      CHECK(refuse_permissions());
      const Choice choice = sum_ones(context);
      CHECK(!text_knob(choice.config, "microkernel").starts_with("amx"));
      CHECK(choice.reason.find("refused this process the use of AMX") != std::string::npos);
    }).join();
  }

  TEST_CASE("needs AMX: a call leaves the tile registers in the shape that the host gave them" * needs(has_tiles())) {
    const Context context = context_for(Isa::avx512);
    std::array<uint8_t, 64> own{1};
    own[16] = 32;
    own[48] = 8;
    for (const std::array<uint8_t, 64>& shape : {own, {}}) {
      asm volatile("ldtilecfg %0" : : "m"(shape));
      sum_ones(context);
      CHECK(tile_shape() == shape);
    }
  }
#endif
}

}  // namespace tftune::test
