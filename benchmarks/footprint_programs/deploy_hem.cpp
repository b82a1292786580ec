// Loads an ONNX model of pictures, freezes it and runs it.

#include <hem/hem.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const hem::Tensor picture = hem::rand({1, 3, 224, 224});
  std::cout << hem::nn::freeze(hem::onnx::load(argv[1]), picture)(picture).argmax().item<int>() << '\n';
}
