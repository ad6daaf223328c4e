#include "commands/commands.hpp"

namespace tftune::app {

void add_gate(CLI::App& /*app*/, Commands& /*commands*/) {}

}  // namespace tftune::app
