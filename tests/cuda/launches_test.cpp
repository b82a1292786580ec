// How many launches the ops take, and how large those are. Only the stand-in can list them, so these tests run only
// when they are asked for.

#include "benchmarks/networks.hpp"
#include "tests/cuda/on_host/launch_log.hpp"
#include "tests/support/support.hpp"

using namespace hem;

namespace {

using Work = std::function<void()>;

// The launches are not run, so large tensors cost nothing.
std::vector<test::Launch> launches_of(const Work& work) {
  struct Listing {
    Listing() { test::launch_log = &launches; }
    ~Listing() { test::launch_log = nullptr; }
    std::vector<test::Launch> launches;
  } listing;
  work();
  REQUIRE(!listing.launches.empty());
  return listing.launches;
}

std::size_t launch_count(const Work& work) { return launches_of(work).size(); }

// The blocks of the largest launch.
int64_t most_blocks(const Work& work) { return std::ranges::max(launches_of(work), {}, &test::Launch::blocks).blocks; }
int64_t fewest_blocks(const Work& work) {
  return std::ranges::min(launches_of(work), {}, &test::Launch::blocks).blocks;
}

Tensor blank(const Shape& shape, DType dtype = DType::Float32) { return empty(shape, test::on_device(dtype)); }
Tensor leaf(const Shape& shape) { return blank(shape).requires_grad_(); }

Tensor blank_channels_last(const Shape& shape) {
  return blank({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2});
}

}  // namespace

TEST_CASE("a norm takes two launches each way, with its running statistics and its counter", "[.][launches]") {
  std::vector<nn::Sequential> models;
  models.emplace_back(nn::BatchNorm2d(96), nn::ReLU());
  models.emplace_back(nn::InstanceNorm2d(96, {.affine = true, .track_running_stats = true}), nn::ReLU6());
  models.emplace_back(nn::GroupNorm(8, 96), nn::ReLU());
  for (nn::Sequential& model : models) {
    model.to(test::device());
    for (const Shape& shape : {Shape{2, 96, 5, 5}, Shape{200, 96, 28, 28}}) {
      for (const Tensor& input : {blank(shape), blank_channels_last(shape)}) {
        CAPTURE(test::printed(model), shape, input.strides());
        const Tensor x = input.detach().requires_grad_();
        Tensor y;
        CHECK(launch_count([&] { y = model(x); }) == 2);
        model.zero_grad();
        CHECK(launch_count([&] { y.backward(input); }) == 2);
      }
    }
  }
}

TEST_CASE("a sum, a softmax and an optimizer take one launch, and a cross-entropy two", "[.][launches]") {
  CHECK(launch_count([] { blank({1 << 24}).sum(); }) == 1);
  CHECK(launch_count([] { blank({64, 32, 28, 28}).mean({0, 2, 3}); }) == 1);
  CHECK(launch_count([] { softmax(blank({256, 1000}), 1); }) == 1);

  const Tensor logits = leaf({256, 1000});
  Tensor loss;
  CHECK(launch_count([&] { loss = cross_entropy(logits, blank({256}, DType::Int64)); }) == 2);
  CHECK(launch_count([&] { loss.backward(blank({})); }) == 1);

  std::vector<Tensor> parameters(80);
  for (Tensor& parameter : parameters) {
    parameter = leaf({3000});
    parameter.set_grad(blank({3000}));
  }
  optim::AdamW optimizer(parameters);
  launches_of([&] { optimizer.step(); });  // which sets up the moments
  CHECK(launch_count([&] { optimizer.step(); }) == 1);
}

TEST_CASE("reductions, row kernels and scatters fill a large GPU, whatever their shape", "[.][launches]") {
  constexpr int64_t multiprocessors = 132;
  // (outer, length, inner)
  for (const Shape& shape : {Shape{1, 1 << 24, 1}, Shape{256, 1000, 1}, Shape{3, 500001, 1}, Shape{500000, 3, 1},
                             Shape{1, 400000, 3}, Shape{1, 3, 400000}, Shape{1, 1000, 1000}, Shape{8, 21, 9000}}) {
    CAPTURE(shape);
    const Tensor x = leaf(shape);
    const Tensor labels = blank({shape[0], shape[2]}, DType::Int64);
    CHECK(fewest_blocks([&] { x.sum(1); }) >= multiprocessors);
    CHECK(fewest_blocks([&] { x.max(1); }) >= multiprocessors);
    CHECK(fewest_blocks([&] { x.argmax(1); }) >= multiprocessors);
    CHECK(fewest_blocks([&] { grad(log_softmax(x, 1), {x}, {x.detach()}); }) >= multiprocessors);
    CHECK(fewest_blocks([&] {
            grad(cross_entropy(x, labels, {.reduction = Reduction::None}), {x}, {blank(labels.shape())});
          }) >= multiprocessors);
    CHECK(fewest_blocks([&] { grad(layer_norm(x, {shape[1], shape[2]}), {x}, {x.detach()}); }) >= multiprocessors);

    const Tensor two = leaf({shape[0], 2, shape[2]});
    Tensor gathered;
    launches_of([&] { gathered = two.index_select(1, blank({shape[1]}, DType::Int64)); });
    CHECK(most_blocks([&] { grad(gathered, {two}, {x.detach()}); }) >= multiprocessors);
  }
  CHECK(fewest_blocks([] { max_pool2d(blank_channels_last({2, 16, 256, 256}), 256); }) >= multiprocessors);
  CHECK(fewest_blocks([] { adaptive_avg_pool1d(blank({1, 2, 1 << 22}), 3); }) >= multiprocessors);
}

TEST_CASE("a dense elementwise launch has few bytes of parameters", "[.][launches]") {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int32}) {
    const Tensor x = blank({3, 5, 7, 9}, dtype);
    const auto launches = launches_of([&] { (x * x + 1).clone().add_(blank({9}, dtype)); });
    REQUIRE(launches.size() == 4);
    for (const test::Launch& launch : launches) CHECK(launch.parameter_bytes <= 256);
  }
}

TEST_CASE("the training steps of the five reference networks take under 360 launches together", "[.][launches]") {
  struct Network {
    const char* name;
    Shape input;
    bool classifies;
  };
  const cuda::Settings before = cuda::settings();
  cuda::set_settings({});
  std::size_t total = 0;
  for (const Network& network : {Network{"lenet", {64, 1, 28, 28}, true}, Network{"fashion", {128, 1, 28, 28}, true},
                                 Network{"style", {4, 3, 64, 64}, false}, Network{"tcn", {32, 1, 1024}, false},
                                 Network{"periodic3d", {4, 1, 32, 32, 32}, false}}) {
    nn::Sequential model = bench::network(network.name);
    model.to(test::device());
    optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
    const auto step = [&] {
      optimizer.zero_grad();
      const Tensor y = model(blank(network.input));
      (network.classifies ? cross_entropy(y, blank({y.size(0)}, DType::Int64)) : mse_loss(y, blank(y.shape())))
          .backward();
      optimizer.step();
    };
    launches_of(step);  // the first also sets up the momentum
    const std::size_t count = launch_count(step);
    UNSCOPED_INFO(network.name << ": " << count);
    total += count;
  }
  cuda::set_settings(before);
  CHECK(total < 360);
}
