#include "commands/commands.hpp"

namespace tftune::app {

void add_layout(CLI::App& /*app*/, Commands& /*commands*/) {}

}  // namespace tftune::app
