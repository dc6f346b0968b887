#include "addresses.hpp"
