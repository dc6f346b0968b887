// What the core adds to a kernel: create, reshape and run through the C ABI, around kernels that do
// nothing. After `./run bench` or `./run test` has configured the build:
//
//   cmake --build build/package --target phases && build/package/phases
#include <benchmark/benchmark.h>

#include <opweld/call.hpp>
#include <opweld/op.hpp>
#include <vector>

using Shapes = std::vector<std::vector<int64_t>>;

template <class T>
struct Small {
  opweld::In<T> x{"x", "[..., n]"};
  opweld::Out<T> y{"y", "[..., 1]"};
  opweld::Attr<float> scale{"scale", 1.0F};
  opweld::Dim rows{"..."}, n{"n"};

  void reference() const {}
};
OPWELD_OP(Small, "phases", opweld::bf16, opweld::f16, float);

// HcPre's shapes, with a workspace and a choice of kernels.
template <class T>
struct Large {
  opweld::In<T> x{"x", "[..., m, d]"};
  opweld::In<float> fn{"fn", "[(2 + m) * m, m * d]"};
  opweld::In<float> scale{"scale", "[3]"}, base{"base", "[(2 + m) * m]"};
  opweld::Out<T> y{"y", "[..., d]"};
  opweld::Out<float> post{"post", "[..., m]"}, comb{"comb", "[..., m, m]"};
  opweld::Attr<int> m{"m", 4}, iterations{"iterations", 20};
  opweld::Dim tokens{"..."}, d{"d"};

  void reference() const {}
};
OPWELD_OP(Large, "phases", opweld::bf16, opweld::f16, float);

template <class T>
void tuned(const Large<T>& /*op*/, opweld::Cpu /*cpu*/) {}
OPWELD_KERNEL(Large, opweld::Cpu, tuned, opweld::aligned(16), opweld::scratch("ceil_div(d, 64)"),
              opweld::when([](const auto& op) { return op.d % 64 == 0; }));

namespace {

struct Call {
  Call(const char* name, Shapes input_shapes)
      : instance(opweld::linked_library(), opweld::linked_library().op(name)),
        shapes(std::move(input_shapes)) {
    for (const std::vector<int64_t>& shape : shapes) {
      tensors.push_back({nullptr, opweld::kCpu, static_cast<int32_t>(shape.size()),
                         opweld::type_of<float>(), shape.data(), nullptr, 0});
    }
    instance.reshape(tensors.data(), plan);
  }

  opweld::Instance instance;
  Shapes shapes;
  std::vector<OpweldTensor> tensors;
  OpweldPlan plan{};
};

void create(benchmark::State& state, const Call& call) {
  for ([[maybe_unused]] auto round : state) {
    benchmark::DoNotOptimize(opweld::Instance(call.instance.library(), call.instance.op()));
  }
}

void reshape(benchmark::State& state, const Call& call) {
  OpweldPlan plan;
  for ([[maybe_unused]] auto round : state) call.instance.reshape(call.tensors.data(), plan);
}

void run(benchmark::State& state, const Call& call) {
  alignas(256) std::byte memory[1024];
  void* const addresses[] = {memory, memory, memory, memory};
  const OpweldContext context{sizeof context, memory, sizeof memory, nullptr, {}};
  for ([[maybe_unused]] auto round : state) {
    call.instance.run(call.plan, addresses, addresses, context);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const Call calls[] = {{"Small", {{8, 128, 64}}},
                        {"Large", {{2, 512, 4, 4096}, {24, 16384}, {3}, {24}}}};
  for (const auto& [name, phase] :
       {std::pair{"create/", &create}, {"reshape/", &reshape}, {"run/", &run}}) {
    for (const Call& call : calls) {
      benchmark::RegisterBenchmark((name + std::string(call.instance.op().name)).c_str(), phase,
                                   std::cref(call));
    }
  }
  benchmark::Initialize(&count, arguments);
  benchmark::RunSpecifiedBenchmarks();
}
