// For a library that is loaded after a fork(), and so has not seen it.
#pragma once

namespace tftune {

/// Whether this process may have libgomp from a parent, and with it a pool of threads that were not copied.
bool may_have_inherited_openmp();

}  // namespace tftune
