// hem's side of compare.py, which chooses the cases. Prints one JSON object, with times in milliseconds.
//   hem_bench train NETWORK CASE.safetensors    the case holds the weights, "input" and "target"
//   hem_bench pad MODE SHAPE AMOUNTS            the lists are separated by commas

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <map>
#include <sstream>

#include "networks.hpp"

namespace {

using hem::Tensor;

// The median of nine batches of calls, which together take about `seconds`.
double milliseconds(const std::function<void()>& call, double seconds) {
  const auto batch = [&](int64_t calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) call();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(calls);
  };
  std::array<double, 9> times{};
  batch(3);
  const int64_t calls = std::max<int64_t>(1, static_cast<int64_t>(seconds / times.size() / batch(2)));
  for (double& time : times) time = batch(calls);
  std::ranges::sort(times);
  return 1e3 * times[times.size() / 2];
}

void time_training(const std::string& network, const std::string& path) {
  const std::map<std::string, hem::nn::Sequential (*)()> networks{{"lenet", bench::lenet},
                                                                  {"fashion", bench::fashion},
                                                                  {"style", bench::style},
                                                                  {"tcn", bench::tcn},
                                                                  {"periodic3d", bench::periodic3d}};
  hem::nn::Sequential model = networks.at(network)();
  hem::StateDict state = hem::load(path);
  const Tensor input = state.at("input");
  const Tensor target = state.at("target");
  state.erase("input");
  state.erase("target");
  model.load_state_dict(state);

  hem::optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
  Tensor loss;
  const auto step = [&] {
    optimizer.zero_grad();
    loss = target.dim() == 1 ? hem::cross_entropy(model(input), target) : hem::mse_loss(model(input), target);
    loss.backward();
    optimizer.step();
  };
  for (int i = 0; i < 3; ++i) step();
  const auto third_loss = loss.item<double>();
  std::cout << R"({"loss": )" << third_loss << R"(, "step": )" << milliseconds(step, 1.5) << R"(, "hardware": ")"
            << hem::describe({}) << "\"}\n";
}

std::vector<int64_t> numbers(const std::string& list) {
  std::vector<int64_t> result;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) result.push_back(std::stoll(item));
  return result;
}

void time_padding(const std::string& name, const hem::Shape& shape, const std::vector<int64_t>& amounts) {
  using enum hem::PadMode;
  const hem::PadMode mode = std::map<std::string, hem::PadMode>{
      {"constant", Constant},
      {"reflect", Reflect},
      {"replicate", Replicate},
      {"circular", Circular}}.at(name);
  const Tensor x = hem::ones(shape, {.requires_grad = true});
  const Tensor y = hem::pad(x, amounts, mode);
  const Tensor upstream = hem::ones_like(y);

  // The floor: memcpy of the mean of the two sizes, on the same threads.
  const int64_t count = (x.numel() + y.numel()) / 2;
  const Tensor source = hem::ones({count});
  const Tensor target = hem::zeros({count});
  const auto* from = source.data<float>();
  auto* to = target.mutable_data<float>();
  const int threads = hem::get_num_threads();
  const auto copy = [&] {
#pragma omp parallel for num_threads(threads)
    for (int part = 0; part < threads; ++part) {
      const int64_t begin = count * part / threads;
      std::memcpy(to + begin, from + begin, (count * (part + 1) / threads - begin) * sizeof(float));
    }
  };
  std::cout << R"({"forward": )" << milliseconds([&] { hem::pad(x, amounts, mode); }, 0.2) << R"(, "backward": )"
            << milliseconds([&] { hem::grad(y, {x}, {.grad_output = upstream, .retain_graph = true}); }, 0.2)
            << R"(, "copy": )" << milliseconds(copy, 0.2) << "}\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 3 && words[0] == "train") {
    time_training(words[1], words[2]);
  } else if (words.size() == 4 && words[0] == "pad") {
    time_padding(words[1], numbers(words[2]), numbers(words[3]));
  } else {
    std::cerr << "hem_bench is run by benchmarks/run.sh\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "hem_bench: " << error.what() << '\n';
  return 1;
}
