// Trains on a new input size in each step, and prints the memory that this takes as one JSON object, in bytes.

#include <fstream>
#include <hem/hem.hpp>
#include <iostream>
#include <random>

namespace {

// A figure of /proc/self/status, which gives them in KB.
std::int64_t status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + key);
}

}  // namespace

int main() try {
  namespace nn = hem::nn;
  nn::Sequential model(nn::Conv2d(3, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::Conv2d(16, 32, 3, {.stride = 2}),
                       nn::BatchNorm2d(32), nn::ReLU(), nn::Conv2d(32, 32, 3), nn::ReLU());
  hem::optim::SGD optimizer(model.parameters(), {.lr = 0.001});
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): each run has the same sizes
  std::uniform_int_distribution<std::int64_t> batch(2, 8);
  std::uniform_int_distribution<std::int64_t> side(32, 192);
  std::cout << '{';
  for (int step = 1; step <= 3000; ++step) {
    optimizer.zero_grad();
    model(hem::rand({batch(random), 3, side(random), side(random)})).mean().backward();
    optimizer.step();
    if (step % 1000 == 0) std::cout << "\"step " << step << "\": " << status_bytes("VmRSS:") << ", ";
  }
  std::cout << R"("most resident": )" << status_bytes("VmHWM:") << R"(, "peak in use": )"
            << hem::memory_stats().peak_bytes;
  hem::empty_cache();
  std::cout << R"(, "emptied": )" << status_bytes("VmRSS:") << "}\n";
} catch (const std::exception& error) {
  std::cerr << "hem_varying_sizes: " << error.what() << '\n';
  return 1;
}
