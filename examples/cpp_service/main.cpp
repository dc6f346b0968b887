// Runs an ONNX model that has a custom node on the numbers of its standard input:
//
//     echo 1 -2 50 | build/service build/libsoftcap.so model.onnx
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <iterator>
#include <vector>

namespace {

void serve(const char* library, const char* model) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);
  Ort::Session session(environment, model, options);

  std::vector<float> numbers(std::istream_iterator<float>(std::cin), {});
  if (!std::cin.eof()) throw std::runtime_error("the input must be numbers, and nothing else");
  const auto length = static_cast<int64_t>(numbers.size());
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(cpu, numbers.data(), numbers.size(), &length, 1);

  const char* input_name = "logits";
  const char* output_name = "probabilities";
  const auto outputs = session.Run(Ort::RunOptions{}, &input_name, &input, 1, &output_name, 1);
  const auto* values = outputs[0].GetTensorData<float>();
  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::cout << values[i] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: service LIBRARY MODEL.onnx < numbers\n";
    return 2;
  }
  try {
    serve(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "service: " << error.what() << '\n';
    return 1;
  }
}
