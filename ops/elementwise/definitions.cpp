// Including a definition registers it, also in a build that has none of its kernels.
#include <opweld/ops/elementwise/definitions.hpp>
