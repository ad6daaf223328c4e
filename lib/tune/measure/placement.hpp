// Puts the OpenMP threads in the state that a long-running program's would have reached, before a short sample.
#pragma once

namespace tftune {

/// For one thread, ends the others: they would spin on cores that share this one's power and caches.
/// For more, moves apart any that share a CPU. The scheduler leaves new or newly woken threads like that for many
/// milliseconds, during which each join waits out a time slice.
void settle_threads(int threads);

/// Moves this thread to a CPU without binding it there.
void move_to_cpu(int cpu);

}  // namespace tftune
