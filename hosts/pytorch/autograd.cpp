// PyTorch has a kernel for operators without a derivative, but the shim does not offer it. It is
// taken from the C++ interface, where these three functions have long been the same.
#include "autograd.hpp"

namespace opweld::pytorch {

void refuse_gradients(TorchLibraryOpaque* library, const char* name) {
  // torch::autograd::autogradNotImplementedFallback(), torch::Library::_impl and ~CppFunction
  static const auto make = reinterpret_cast<FunctionStorage (*)()>(
      find_symbol("_ZN5torch8autograd30autogradNotImplementedFallbackEv"));
  static const auto add =
      reinterpret_cast<void* (*)(TorchLibraryOpaque*, const char*, FunctionStorage*, int)>(
          find_symbol("_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE"));
  static const auto destroy =
      reinterpret_cast<void (*)(FunctionStorage*)>(find_symbol("_ZN5torch11CppFunctionD1Ev"));
  if (make == nullptr || add == nullptr || destroy == nullptr) return;

  constexpr int kRegister = 0;
  FunctionStorage kernel = make();
  add(library, name, &kernel, kRegister);
  destroy(&kernel);
}

}  // namespace opweld::pytorch
