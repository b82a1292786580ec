// hem inside another program: on its buffers, on its threads, and leaving its output and signals alone.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <future>
#include <iostream>
#include <numeric>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;

namespace {

nn::Sequential make_model() {
  return nn::Sequential(nn::ReflectionPad2d(1), nn::Conv2d(2, 16, 3), nn::BatchNorm2d(16), nn::ReLU(),
                        nn::Conv2d(16, 16, 3, {.padding = 1}), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(256, 3));
}

void train(nn::Sequential& model, std::uint64_t seed) {
  Generator generator(seed);
  const Tensor images = randn({12, 2, 8, 8}, test::on_device(), generator);
  const Tensor labels = randint(0, 3, {12}, test::on_device(DType::Int64), generator);
  optim::Adam optimizer(model.parameters());
  auto step = capture(test::device(), [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    cross_entropy(model(x), y).backward();
    optimizer.step();
  });
  for (const auto& [x, y] :
       data::DataLoader(images, labels, {.batch_size = 3, .shuffle = true, .seed = seed, .num_workers = 1}))
    step(x, y);
}

// Catch2's checks are for the main thread only, so the threads hand their results back.
std::vector<Tensor> on_threads(int count, const std::function<Tensor(int)>& work) {
  std::vector<std::future<Tensor>> futures(count);
  for (int i = 0; i < count; ++i) futures[i] = std::async(std::launch::async, work, i);
  std::vector<Tensor> results(count);
  for (int i = 0; i < count; ++i) results[i] = futures[i].get();
  return results;
}

}  // namespace

TEST_CASE("a tensor wraps a buffer without a copy") {
  std::vector<float> buffer(12);
  std::iota(buffer.begin(), buffer.end(), 0.0F);
  const int64_t live = memory_stats().live_bytes;
  const Tensor whole = from_blob(buffer.data(), {3, 4});
  const Tensor corner = from_blob(buffer.data() + 1, {2, 3}, {.strides = Shape{2, 4}});
  CHECK(memory_stats().live_bytes == live);
  CHECK(whole.data<float>() == buffer.data());
  CHECK(holds(corner, {1, 5, 9, 3, 7, 11}));
  buffer[5] = 50;
  corner.mul_(2);
  CHECK(buffer == std::vector<float>{0, 2, 2, 6, 4, 100, 6, 14, 8, 18, 10, 22});

  std::array<std::uint16_t, 2> halves{0x3C00, 0xC000};
  CHECK(holds(from_blob(static_cast<void*>(halves.data()), {2}, {.dtype = DType::Float16}), {1, -2}));
  CHECK(from_blob(static_cast<float*>(nullptr), {0, 3}).shape() == Shape{0, 3});
}

TEST_CASE("an image with padded rows goes through a model as its copy does") {
  nn::Sequential model = make_model();
  const Tensor source = randn({8, 19});
  const std::vector<float> pixels = source.to_vector<float>();
  const Tensor image = from_blob(pixels.data(), {1, 2, 8, 8}, {.strides = Shape{0, 1, 19, 2}});
  CHECK(identical(model(image), model(source.slice(1, 0, 16).reshape({1, 8, 8, 2}).permute({0, 3, 1, 2}))));
}

TEST_CASE("the deleter runs once, after the last view and the tape") {
  std::array<float, 4> buffer{1, 2, 3, 4};
  std::vector<void*> deleted;
  const BlobOptions options{.deleter = [&](void* data) { deleted.push_back(data); }};
  const Tensor weight = ones({2}, {.requires_grad = true});
  const Tensor loss = (from_blob(buffer.data(), {4}, options).slice(0, 2) * weight).sum();
  CHECK_REFUSES(from_blob(buffer.data(), {-1}, options), "-1");
  CHECK(deleted.empty());
  loss.backward();
  CHECK(deleted == std::vector<void*>{buffer.data()});
  CHECK(holds(weight.grad(), {3, 4}));
}

TEST_CASE("a wrapped buffer is never used as spare room, and copies may overlap") {
  std::array<float, 4> buffer{1, 2, 3, 4};
  const Tensor x = zeros({4}, {.requires_grad = true});
  const auto lends = [&] {
    return record("lends", x.detach().sum(), {.inputs = {x}},
                  [&](const Tensor&, const Context&) { return Gradients{from_blob(buffer.data(), {4})}; });
  };
  lends().backward();
  (lends() + lends()).backward();
  CHECK(holds(x.grad(), {3, 6, 9, 12}));
  CHECK(buffer == std::array<float, 4>{1, 2, 3, 4});

  from_blob(buffer.data() + 1, {3}).add_(from_blob(buffer.data(), {3}));
  CHECK(buffer == std::array<float, 4>{1, 3, 5, 7});
}

TEST_CASE("a bad buffer is refused, and so is a write to a const or overlapping one") {
  std::array<float, 4> buffer{1, 2, 3, 4};
  const Tensor windows = from_blob(buffer.data(), {3, 2}, {.strides = Shape{1, 1}});
  CHECK(holds(matmul(windows, ones({2})), {3, 5, 7}));
  CHECK_REFUSES(windows.add_(1), "read-only", "overlap");
  const Tensor constant = from_blob(std::as_const(buffer).data(), {4});
  CHECK_REFUSES(constant.slice(0, 1).zero_(), "read-only", "const");
  CHECK_REFUSES(constant.mutable_data<float>(), "read-only");
  CHECK(buffer == std::array<float, 4>{1, 2, 3, 4});

  void* untyped = buffer.data();
  CHECK_REFUSES(from_blob(untyped, {4}), "dtype");
  CHECK_REFUSES(from_blob(buffer.data(), {4}, {.dtype = DType::Int32}), "float32", "int32");
  CHECK_REFUSES(from_blob(static_cast<float*>(nullptr), {4}), "null");
  CHECK_REFUSES(from_blob(static_cast<void*>(static_cast<char*>(untyped) + 1), {1}, {.dtype = DType::Float32}),
                "aligned");
  CHECK_REFUSES(from_blob(buffer.data(), {2, 2}, {.strides = Shape{1}}), "a stride for each axis");
  CHECK_REFUSES(from_blob(buffer.data(), {2}, {.strides = Shape{-1}}), "-1");
  CHECK_REFUSES(from_blob(buffer.data(), {1 << 20}, {.strides = Shape{int64_t{1} << 50}}), "too large");
  CHECK_REFUSES(from_blob(buffer.data(), {4}, {.device = Device::cuda(cuda_device_count())}), "cuda");
}

TEST_CASE("a tensor wraps a device's memory", "[device]") {
  const Tensor owner = test::values({1, 2, 3, 4});
  from_blob(owner.mutable_data<float>(), {2}, {.strides = Shape{2}, .device = test::device()}).mul_(10);
  CHECK(holds(owner, {10, 2, 30, 4}));
}

TEST_CASE("threads run one model at once, each in its own grad mode", "[device][threads]") {
  nn::Sequential model = make_model();
  model.to(test::device());
  model.eval();
  const Tensor images = randn({4, 3, 2, 8, 8}, test::on_device());
  const std::vector<Tensor> results = on_threads(4, [&](int thread) {
    const GradMode mode(thread % 2 == 0);
    Tensor result;
    for (int round = 0; round < 5; ++round) result = model(images.select(0, thread));
    return result;
  });
  for (int thread = 0; thread < 4; ++thread) {
    CHECK(results[thread].requires_grad() == (thread % 2 == 0));
    CHECK(identical(results[thread], model(images.select(0, thread))));
  }
}

TEST_CASE("threads train separate models at once, to the bits that each reaches alone", "[device][threads]") {
  const StateDict start = make_model().state_dict();
  const auto trained = [&](int seed) {
    nn::Sequential model = make_model();
    model.load_state_dict(start);
    model.to(test::device());
    train(model, seed);
    return model.parameters().front().detach();
  };
  std::vector<Tensor> results;
  {
    const NoGrad on_this_thread_only;
    results = on_threads(3, trained);
  }
  CHECK(!identical(results[0], results[1]));
  for (int seed = 0; seed < 3; ++seed) CHECK(identical(results[seed], trained(seed)));
}

TEST_CASE("threads that share a generator never draw the same numbers", "[threads]") {
  manual_seed(8);
  const Tensor drawn = cat(on_threads(4, [](int) { return randint(0, INT64_MAX, {50}); }));
  manual_seed(8);
  std::vector<int64_t> together = drawn.to_vector<int64_t>();
  std::vector<int64_t> alone = randint(0, INT64_MAX, {200}).to_vector<int64_t>();
  CHECK(std::ranges::is_permutation(together, alone));
}

TEST_CASE("training, saving and failing print nothing and leave the signals alone") {
  const auto handlers = [] {
    std::vector<void (*)(int)> found;
    for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      found.push_back(action.sa_handler);
    }
    return found;
  };
  const auto before = handlers();
  const test::TemporaryFolder folder;
  const auto flush = [] {
    std::cout.flush();
    static_cast<void>(std::fflush(nullptr));
  };
  flush();
  const std::array kept{dup(STDOUT_FILENO), dup(STDERR_FILENO)};
  const int log = open((folder / "log").c_str(), O_WRONLY | O_CREAT, 0600);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log, stream);

  nn::Sequential model = make_model();
  train(model, 0);
  save(model.state_dict(), folder / "model.safetensors");
  const test::Verdict refused = test::refuses([&] { data::load_image(folder / "model.safetensors"); }, {"model"});

  flush();
  dup2(kept[0], STDOUT_FILENO);
  dup2(kept[1], STDERR_FILENO);
  for (const int file : {log, kept[0], kept[1]}) close(file);
  CHECK(refused);
  CHECK(std::filesystem::file_size(folder / "log") == 0);
  CHECK(handlers() == before);
}
