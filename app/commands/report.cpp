#include "commands/commands.hpp"

namespace tftune::app {

void add_report(CLI::App& /*app*/, Commands& /*commands*/) {}

}  // namespace tftune::app
