// The built-in library file holds every operator of opweld::ops, and nothing else.
#include <opweld/op.hpp>
