// An op whose kernels misbehave on purpose. Its times are made up, so tests of the tuner do not depend on the machine's
// load. The attribute "kernels" lists the values of its one knob; "plain" is the default.
//   plain: 100 ns      good: 70 ns      skips_tail: 10 ns, and leaves the last output unwritten
//   crashes, hangs, loses_device       kills_tuner: sends SIGKILL to the process that is tuning it
// Each kernel's first run in a worker appends "N KERNEL" to the file that the attribute "log" names, if any.
#pragma once

#include "tune/search/tunable.hpp"

namespace tftune::test {

const Tunable& toy_tunable();

}  // namespace tftune::test
