// hem's side of compare.py and gpu.py, which choose the cases. Prints one JSON object, with times in milliseconds.
//   hem_bench machine
//   hem_bench train|infer|frozen NETWORK CASE   the case is a safetensors file of the weights, "input" and "target"
//   hem_bench onnx MODEL CASE                   the case has "input", and PyTorch's "target" and input "gradient"
//   hem_bench pad LAYOUT SHAPE AMOUNTS          the lists are separated by commas
//   hem_bench merge SHAPE
//   hem_bench direct SHAPE OUTPUTS,KERNEL,STRIDE
//   hem_bench tape
//   hem_bench captured-train DEVICE NETWORK CASE
//   hem_bench steps DEVICE NETWORK CASE         three plain steps, for a profiler or a sanitizer to watch
//   hem_bench captured-pad DEVICE SHAPE AMOUNTS
// A job whose name has -bfloat16 added runs with that setting.
// With HEM_PROFILE set, the networks also print the profile of ten calls to standard error.

#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>

#include "networks.hpp"
#include "timing.hpp"

namespace {

using bench::milliseconds;
using hem::PadMode;
using hem::Tensor;
using Figures = std::map<std::string, double>;

constexpr std::array modes{PadMode::Constant, PadMode::Reflect, PadMode::Replicate, PadMode::Circular};

std::string key(PadMode mode, const char* suffix) {
  std::ostringstream stream;
  stream << mode << suffix;
  return stream.str();
}

std::vector<int64_t> numbers(const std::string& list) {
  std::vector<int64_t> result;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) result.push_back(std::stoll(item));
  return result;
}

Tensor channels_last_ones(hem::Shape shape) {
  const int64_t channels = shape[1];
  shape.erase(1);
  shape.push_back(channels);
  hem::Shape axes{0, -1};
  for (int64_t axis = 1; axis < shape.rank() - 1; ++axis) axes.push_back(axis);
  return hem::ones(shape).permute(axes);
}

double profiled(const std::function<void()>& call, double seconds, hem::Device device = {}) {
  const double time = milliseconds(call, seconds, device);
  if (std::getenv("HEM_PROFILE") == nullptr) return time;
  const hem::Profiler profiler(device);
  for (int i = 0; i < 10; ++i) call();
  std::cerr << profiler;
  return time;
}

struct Case {
  Case(const std::string& network, const std::string& path, hem::Device device = {}) : model(bench::network(network)) {
    hem::StateDict state = hem::load(path);
    input = state.at("input").to(device);
    target = state.at("target").to(device);
    state.erase("input");
    state.erase("target");
    model.load_state_dict(state);
    model.to(device);
  }

  void step() {
    optimizer.zero_grad();
    loss = target.dim() == 1 ? hem::cross_entropy(model(input), target) : hem::mse_loss(model(input), target);
    loss.backward();
    optimizer.step();
  }

  hem::nn::Sequential model;
  hem::optim::SGD optimizer{model.parameters(), {.lr = 0.01, .momentum = 0.9}};
  Tensor input;
  Tensor target;
  Tensor loss;
};

double error_of(const Tensor& output, const Tensor& target) {
  return ((output - target).abs().max() / target.abs().max()).item<double>();
}

// In these two, the target is PyTorch's output.
Figures time_inference(Case job) {
  const hem::NoGrad no_grad;
  job.model.eval();
  return {{"error", error_of(job.model(job.input), job.target)},
          {"time", profiled([&] { job.model(job.input); }, 0.5)}};
}

Figures time_frozen(Case job) {
  const hem::nn::Frozen frozen = hem::nn::freeze(job.model, job.input);
  return {{"error", error_of(frozen(job.input), job.target)}, {"time", profiled([&] { frozen(job.input); }, 0.5)}};
}

// The gradient is that of the output's sum of squares, in Float64: in Float32, rounding flips too many of the ReLUs.
Figures time_onnx(const std::string& path, const hem::StateDict& file) {
  const Tensor& input = file.at("input");
  const auto start = std::chrono::steady_clock::now();
  hem::nn::Graph graph = hem::onnx::load(path);
  const hem::nn::Frozen frozen = hem::nn::freeze(graph, input);
  const Tensor output = frozen(input);
  const std::chrono::duration<double, std::milli> first = std::chrono::steady_clock::now() - start;
  const double time = profiled([&] { frozen(input); }, 0.5);
  graph.to(hem::DType::Float64);
  const Tensor exact = input.to(hem::DType::Float64).requires_grad_();
  graph(exact).pow(2).sum().backward();
  return {{"error", error_of(output, file.at("target"))},
          {"gradient error", ((exact.grad() - file.at("gradient")).norm() / file.at("gradient").norm()).item<double>()},
          {"first result", first.count()},
          {"time", time}};
}

Figures time_training(Case job) {
  for (int i = 0; i < 2; ++i) job.step();
  const auto second_loss = job.loss.item<double>();
  job.step();
  return {{"second loss", second_loss},
          {"loss", job.loss.item<double>()},
          {"time", profiled([&] { job.step(); }, 1)},
          {"peak bytes", hem::memory_stats().peak_bytes}};
}

// Takes a step, and counts the passes that cuDNN turns down in it.
double declined_in_step(Case& job) {
  const hem::Profiler profiler(job.input.device());
  job.step();
  double declined = 0;
  for (const hem::ProfileRow& row : profiler.rows())
    declined += row.op.starts_with("declined by cuDNN") ? static_cast<double>(row.calls) : 0;
  return declined;
}

Figures take_steps(Case job) {
  Figures figures;
  for (int i = 0; i < 3; ++i) figures = {{"declined", declined_in_step(job)}, {"loss", job.loss.item<double>()}};
  return figures;
}

Figures time_captured_training(Case job) {
  const hem::Device device = job.input.device();
  const auto step = [&] { job.step(); };
  auto captured = hem::capture(device, step);
  for (int i = 0; i < 3; ++i) captured();
  Figures figures{{"loss", job.loss.item<double>()},
                  {"captured", milliseconds(std::ref(captured), 0.15, device)},
                  {"eager", profiled(step, 0.15, device)}};
  figures["declined"] = declined_in_step(job);
  figures["has cuDNN"] = hem::cuda::has_cudnn() ? 1 : 0;
  hem::cuda::set_settings({.cudnn = false});
  auto without_cudnn = hem::capture(device, step);
  figures["without cuDNN"] = milliseconds(std::ref(without_cudnn), 0.15, device);
  return figures;
}

// From a graph of ten calls, as gpu.py times PyTorch.
Figures time_captured_padding(hem::Device device, const hem::Shape& shape, const std::vector<int64_t>& amounts) {
  const auto time = [&](const std::function<void()>& call) {
    constexpr int repeats = 10;
    auto calls = hem::capture(device, [&] {
      for (int i = 0; i < repeats; ++i) call();
    });
    return milliseconds(std::ref(calls), 0.05, device) / repeats;
  };
  const Tensor x = hem::ones(shape, {.device = device, .requires_grad = true});
  Figures figures;
  for (const PadMode mode : modes) {
    const Tensor y = hem::pad(x, amounts, mode);
    const Tensor upstream = hem::ones_like(y);
    figures[key(mode, " forward")] = time([&] { hem::pad(x, amounts, mode); });
    figures[key(mode, " backward")] = time([&] { hem::grad(y, {x}, {.grad_output = upstream, .retain_graph = true}); });
  }
  return figures;
}

Figures time_padding(bool channels_last, const hem::Shape& shape, const std::vector<int64_t>& amounts) {
  const auto ones = [&](const hem::Shape& sizes) {
    return channels_last ? channels_last_ones(sizes) : hem::ones(sizes);
  };
  const Tensor x = ones(shape).detach().requires_grad_();
  const Tensor upstream = ones(hem::pad(x, amounts).shape());
  Figures figures{{"copy", bench::copy_milliseconds((x.numel() + upstream.numel()) / 2)}};
  for (const PadMode mode : modes) {
    figures[key(mode, " forward")] = milliseconds([&] { hem::pad(x, amounts, mode); }, 0.15);
    const Tensor y = hem::pad(x, amounts, mode);
    figures[key(mode, " backward")] =
        milliseconds([&] { hem::grad(y, {x}, {.grad_output = upstream, .retain_graph = true}); }, 0.15);
  }
  return figures;
}

// Forward and backward, as multiples of the convolution's own zero padding, and the bytes that each leaves on the tape.
Figures time_merged(const hem::Shape& shape) {
  namespace nn = hem::nn;
  const int64_t dims = shape.rank() - 2;
  const auto convolve = [&](nn::Sequential model, int64_t padding) {
    if (dims == 1) model.append(nn::Conv1d(shape[1], shape[1], 3, {.padding = padding}));
    if (dims == 2) model.append(nn::Conv2d(shape[1], shape[1], 3, {.padding = padding}));
    if (dims == 3) model.append(nn::Conv3d(shape[1], shape[1], 3, {.padding = padding}));
    return model;
  };
  const Tensor x = channels_last_ones(shape).detach().requires_grad_();
  const auto time = [&](nn::Sequential& model) {
    std::vector<Tensor> leaves = model.parameters();
    leaves.push_back(x);
    return milliseconds([&] { hem::grad(model(x), leaves, {.grad_output = x}); }, 0.05);
  };
  const auto held = [&](nn::Sequential& model) {
    const Tensor y = model(x);
    return static_cast<double>(hem::memory_stats().live_bytes);
  };
  nn::Sequential zeros = convolve({}, 1);
  Figures figures;
  for (const PadMode mode : modes) {
    const hem::Padding padding = hem::Padding::from_amounts(std::vector<int64_t>(2 * dims, 1), mode);
    nn::Sequential padded = convolve(nn::Sequential(nn::Pad(padding.axes())), 0);
    std::array<double, 7> ratios{};
    for (double& ratio : ratios) ratio = time(padded) / time(zeros);
    std::ranges::sort(ratios);
    figures[key(mode, "")] = ratios[ratios.size() / 2];
    figures[key(mode, " extra bytes")] = held(padded) - held(zeros);
  }
  return figures;
}

// The share of the peak that each pass of a convolution reaches without Winograd; the median of 15 calls.
Figures time_direct(const hem::Shape& shape, const std::vector<int64_t>& sizes) {
  hem::cpu::set_settings({.winograd = false});
  hem::nn::Conv2d conv(shape[1], sizes.at(0), sizes.at(1),
                       {.stride = sizes.at(2), .padding = (sizes.at(1) - 1) / 2, .bias = false});
  const Tensor x = channels_last_ones(shape).detach().requires_grad_();
  const Tensor upstream = conv(x).detach();
  std::map<std::string, std::vector<double>> shares;
  for (int call = 0; call < 15; ++call) {
    const hem::Profiler profiler;
    hem::grad(conv(x), {x, conv.weight()}, {.grad_output = upstream});
    for (const hem::ProductRow& row : profiler.products())
      shares[row.op.substr(0, row.op.find(" ("))].push_back(row.share_of_peak);
  }
  Figures figures;
  for (auto& [pass, found] : shares) {
    std::ranges::sort(found);
    figures[pass] = found[found.size() / 2];
  }
  return figures;
}

// The same chains as in tape.py.
Figures time_tape() {
  constexpr int length = 100;
  const Tensor x = hem::ones({4}, {.requires_grad = true});
  const Tensor w = hem::ones({4}, {.requires_grad = true});
  const auto chain = [&](auto op) {
    const auto run = [&] {
      Tensor y = x;
      for (int i = 0; i < length; ++i) y = op(y);
      y.sum().backward();
    };
    return milliseconds(run, 0.3) / length;
  };
  return {{"y + 1", chain([](const Tensor& y) { return y + 1; })},
          {"y * w", chain([&](const Tensor& y) { return y * w; })},
          {"relu(y)", chain([](const Tensor& y) { return hem::relu(y); })}};
}

Figures measure(const std::vector<std::string>& words) {
  std::string job = words.at(0);
  if (const std::string suffix = "-bfloat16"; job.ends_with(suffix)) {
    hem::cpu::set_settings({.bfloat16_products = true});
    job.resize(job.size() - suffix.size());
  }
  if (job == "train") return time_training({words.at(1), words.at(2)});
  if (job == "infer") return time_inference({words.at(1), words.at(2)});
  if (job == "frozen") return time_frozen({words.at(1), words.at(2)});
  if (job == "onnx") return time_onnx(words.at(1), hem::load(words.at(2)));
  if (job == "captured-train")
    return time_captured_training({words.at(2), words.at(3), hem::Device::parse(words.at(1))});
  if (job == "steps") return take_steps({words.at(2), words.at(3), hem::Device::parse(words.at(1))});
  if (job == "captured-pad")
    return time_captured_padding(hem::Device::parse(words.at(1)), numbers(words.at(2)), numbers(words.at(3)));
  if (job == "pad") return time_padding(words.at(1) == "channels-last", numbers(words.at(2)), numbers(words.at(3)));
  if (job == "merge") return time_merged(numbers(words.at(1)));
  if (job == "direct") return time_direct(numbers(words.at(1)), numbers(words.at(2)));
  if (job == "tape") return time_tape();
  if (job != "machine") throw std::runtime_error("there is no job " + job);
  constexpr int64_t floats = 1 << 26;
  return {{"gflops", bench::peak_gflops()}, {"copy GB/s", 4e-6 * floats / bench::copy_milliseconds(floats)}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("benchmarks/run.sh runs this program");
  const Figures figures = measure({argv + 1, argv + argc});
  std::cout << std::setprecision(9) << R"({"hardware": ")" << hem::describe({}) << '"';
  for (const auto& [name, value] : figures) std::cout << ", " << std::quoted(name) << ": " << value;
  std::cout << "}\n";
} catch (const std::exception& error) {
  std::cerr << "hem_bench: " << error.what() << '\n';
  return 1;
}
