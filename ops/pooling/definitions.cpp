// A build without CUDA and without Highway still has these operators, through their references.
#include <opweld/ops/pooling/definitions.hpp>
