#pragma once

#include "shim.hpp"

namespace opweld::pytorch {

// Room for a torch::CppFunction, which has about a tenth of this size.
struct alignas(16) FunctionStorage {
  std::byte bytes[1024];
};

// Makes `backward` through the operator an error; by default PyTorch only warns. `library` is for
// the Autograd key. It does nothing if this PyTorch lacks the symbols that it needs.
void refuse_gradients(TorchLibraryOpaque* library, const char* name);

}  // namespace opweld::pytorch
