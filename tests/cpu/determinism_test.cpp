// The CPU back end splits its sums by shape, so no result depends on the number of threads.

#include "tests/support/support.hpp"

using namespace hem;

namespace {

// The gradients of the parameters and of the input, and then the output.
std::vector<Tensor> passes(nn::Sequential& model, const Tensor& x) {
  std::vector<Tensor> leaves = model.parameters();
  leaves.push_back(x.detach().requires_grad_());
  const Tensor y = model(leaves.back());
  Generator generator(1);
  std::vector<Tensor> results = grad(y, leaves, {randn_like(y, generator)});
  results.push_back(y);
  return results;
}

}  // namespace

TEST_CASE("training gives the same bits on 1, 2 and 5 threads", "[device]") {
  const int usual = get_num_threads();
  const auto train = [](int threads) {
    set_num_threads(threads);
    manual_seed(8);
    nn::Sequential model(nn::ReflectionPad2d(2), nn::Conv2d(3, 16, 5), nn::BatchNorm2d(16), nn::ReLU(),
                         nn::Dropout(0.2), nn::CircularPad2d(1), nn::Conv2d(16, 17, 3), nn::InstanceNorm2d(17),
                         nn::GELU(), nn::MaxPool2d(2), nn::ReplicationPad2d(1), nn::Identity(),
                         nn::Conv2d(17, 17, 3, {.groups = 17}), nn::ConvTranspose2d(17, 3, 2, {.stride = 2}),
                         nn::AvgPool2d(2), nn::Flatten(), nn::Linear(330, 70));
    model.to(test::device());
    optim::AdamW optimizer(model.parameters());
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      cross_entropy(model(randn({6, 3, 20, 22}, test::on_device())), randint(0, 70, {6}, {.device = test::device()}))
          .backward();
      optimizer.step();
    }
    StateDict state = model.state_dict();
    for (const auto& [name, parameter] : model.named_parameters()) state[name + ".grad"] = parameter.grad();
    state["sum"] = randn({100000}, test::on_device()).sum();
    return state;
  };
  const StateDict expected = train(1);
  for (const int threads : {2, 5}) {
    for (const auto& entry : train(threads)) {
      CAPTURE(threads, entry.first);
      CHECK(test::identical(entry.second, expected.at(entry.first)));
    }
  }
  set_num_threads(usual);
}

TEST_CASE("reductions, softmax, norms and selection give the same bits however the threads share them out",
          "[device]") {
  const int usual = get_num_threads();
  const auto passes_of_ops = [](const Tensor& x, int threads) {
    set_num_threads(threads);
    manual_seed(9);
    const Tensor weight = randn({x.size(3)}, x.options()).requires_grad_();
    const Tensor labels = randint(0, x.size(1), {x.size(0), x.size(2), x.size(3)}, {.device = x.device()});
    const Tensor picks = randint(0, x.size(1), x.shape(), {.device = x.device()});
    const Tensor points = randn({x.size(0), 9, 11, 2}, x.options());
    std::vector<Tensor> results;
    for (const Tensor& y : {x.sum({0, 2}), x.var(1), x * weight, softmax(x, 1), cross_entropy(x, labels),
                            mse_loss(x, x * x), layer_norm(x, {x.size(3)}, {weight}), batch_norm(x), group_norm(x, 3),
                            x.index_select(1, labels.select(0, 0).select(0, 0)), x.gather(1, picks),
                            x.scatter_add(2, picks, x), x.scatter(3, picks, x), x.cumsum(2), x.sort(1).values,
                            grid_sample(x, points), grid_sample(x, points, {InterpolateMode::Bicubic})}) {
      results.push_back(y);
      for (const Tensor& part : grad(y, {x, weight}, {.grad_output = randn_like(y), .allow_unused = true})) {
        if (part.defined()) results.push_back(part);
      }
    }
    return results;
  };
  const Tensor input = randn({5, 21, 33, 47}, test::on_device());
  for (const Tensor& x : {input, test::channels_last(input)}) {
    const std::vector<Tensor> expected = passes_of_ops(x.requires_grad_(), 1);
    const std::vector<Tensor> found = passes_of_ops(x, 5);
    for (std::size_t i = 0; i < found.size(); ++i) {
      CAPTURE(i);
      CHECK(test::identical(found[i], expected[i]));
    }
  }
  set_num_threads(usual);
}

TEST_CASE("each convolution kernel gives the same bits however the threads share it out", "[device]") {
  const int usual = get_num_threads();
  const auto check = [](nn::Sequential model, const Shape& shape) {
    CAPTURE(model, test::printed(shape));
    model.to(test::device());
    const Tensor x = randn(shape, test::on_device());
    set_num_threads(1);
    const std::vector<Tensor> expected = passes(model, x);
    for (const int threads : {2, 5}) {
      set_num_threads(threads);
      const std::vector<Tensor> found = passes(model, x);
      for (std::size_t i = 0; i < found.size(); ++i) CHECK(test::identical(found[i], expected[i]));
    }
  };
  check(nn::Sequential(nn::CircularPad2d(1), nn::Conv2d(17, 70, 3)), {1, 17, 16, 23});
  check(nn::Sequential(nn::ReflectionPad2d(1), nn::Conv2d(16, 16, 3)), {23, 16, 15, 16});
  check(nn::Sequential(nn::ReplicationPad3d(1), nn::Conv3d(16, 16, 3)), {1, 16, 5, 12, 8});
  check(nn::Sequential(nn::Conv2d(24, 80, 2, {.groups = 2})), {1, 24, 6, 6});
  check(nn::Sequential(nn::Conv2d(24, 2, 5)), {1, 24, 30, 31});
  set_num_threads(usual);
}
