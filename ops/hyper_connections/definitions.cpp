// Including a definition registers it, also in a build that has none of its kernels.
#include <opweld/ops/hyper_connections/definitions.hpp>
