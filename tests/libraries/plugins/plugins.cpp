#include "plugins.hpp"

OPWELD_TENSORRT_NAMESPACE("")
