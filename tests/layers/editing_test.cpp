// Looking into a model and changing it: hooks, children, options, and layers that have been moved from.

#include <iostream>

#include "tests/support/support.hpp"

using namespace hem;
using test::close;
using test::entries_under;
using test::holds;
using test::identical;
using test::printed;
using test::values;

namespace {

std::string keys(const nn::Module& model) {
  std::string result;
  for (const auto& [key, value] : model.state_dict()) result += (result.empty() ? "" : " ") + key;
  return result;
}

struct Conditioned : nn::LayerOf<Tensor(const Tensor&, const Tensor&)> {
  nn::Linear& time = register_module("time", nn::Linear(2, 3));
  Tensor forward(const Tensor& x, const Tensor& t) override { return x + time(t); }
};

struct Halves : nn::LayerOf<std::pair<Tensor, Tensor>(int64_t, const Tensor&)> {
  std::pair<Tensor, Tensor> forward(int64_t at, const Tensor& x) override {
    return {x.slice(0, 0, at), x.slice(0, at)};
  }
};

struct Plain : nn::Module {
  nn::Linear& inner = register_module("inner", nn::Linear(3, 3));
  Tensor mix(const Tensor& a, const Tensor& b) { return inner(a) + b; }
};

struct Outer : nn::LayerOf<Tensor(const Tensor&, const Tensor&)> {
  Conditioned& block = register_module("block", Conditioned());
  Plain& plain = register_module("plain", Plain());
  nn::ReLU& last = register_module("last", nn::ReLU());
  Tensor forward(const Tensor& x, const Tensor& t) override { return last(plain.mix(block(x, t), x)); }
};

std::string warnings_of(const std::function<void()>& run) {
  const std::ostringstream stream;
  std::streambuf* const before = std::cerr.rdbuf(stream.rdbuf());
  run();
  std::cerr.rdbuf(before);
  return stream.str();
}

}  // namespace

TEST_CASE("a forward hook on any layer of a merged run sees that layer's own input and output", "[device]") {
  nn::Sequential model(nn::ReflectionPad2d(1), nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::SiLU(),
                       nn::ConvTranspose2d(4, 4, 2), nn::Tanh(), nn::GroupNorm(2, 4), nn::GELU(), nn::ReLU(),
                       nn::MaxPool2d(2));
  model.to(test::device());
  std::vector<Tensor> expected{randn({2, 2, 5, 5}, test::on_device())};
  for (nn::Layer& layer : model) expected.push_back(layer(expected.back()));
  for (int64_t index = 0; index < model.size(); ++index) {
    INFO(index);
    std::vector<Tensor> seen;
    const RemovableHandle hook = model[index].register_forward_hook(
        [&](const Tensor& input, const Tensor& output) { seen.insert(seen.end(), {input, output}); });
    CHECK(close(model(expected.front()), expected.back(), 1e-5));
    hook.remove();
    model(expected.front());
    REQUIRE(seen.size() == 2);
    CHECK(close(seen[0], expected[index], 1e-5));
    CHECK(close(seen[1], expected[index + 1], 1e-5));
  }
}

TEST_CASE("a forward hook may replace the output, moves with its layer, and cannot pull the layer away") {
  nn::ReLU relu;
  relu.register_forward_hook([](const Tensor& input, const Tensor& output) { return output - input; });
  nn::Sequential model(std::move(relu));
  CHECK(holds(model(values({-1, 2})), {1, 0}));
  model[0].register_forward_hook([&](const Tensor&, const Tensor&) { model.pop(); });
  CHECK_REFUSES(model(ones({1})), "while they run");
  CHECK_REFUSES(Plain().register_forward_hook([](const Tensor&, const Tensor&) {}), "LayerOf");
}

TEST_CASE("a module with several inputs or outputs has hooks, a path in errors, and rows in the summary") {
  Outer model;
  CHECK_REFUSES(model(ones({4}), ones({2})), "layer \"block\" (Conditioned): add");
  CHECK(nn::summary(model, ones({5, 3}), ones({2})) ==
        "Layer                   Output shape    Parameters\n"
        "Outer                   (5, 3)                  21\n"
        "  block Conditioned     (5, 3)                   9\n"
        "    block.time Linear   (3,)                     9\n"
        "  plain Plain                                   12\n"
        "    plain.inner Linear  (5, 3)                  12\n"
        "  last ReLU             (5, 3)                   0\n"
        "21 parameters, 21 trainable\n");

  Halves halves;
  Tensor seen;
  halves.register_forward_hook([&](const Tensor& input, const Tensor& output) { seen = cat({input, output}); });
  CHECK(holds(halves(1, values({1, 2, 3})).second, {2, 3}));
  CHECK(holds(seen, {1, 2, 3, 1}));
  halves.register_forward_hook([](const Tensor& input, const Tensor&) { return input; });
  CHECK_REFUSES(halves(1, ones({2})), "single tensor");
}

TEST_CASE("get_submodule follows a path, and says what there is where it ends") {
  Outer model;
  CHECK(&model.get_submodule<nn::Linear>("block.time") == &model.block.time);
  CHECK(&model.get_submodule("") == &model);
  CHECK_REFUSES(model.get_submodule("block.tim"), "\"block.tim\"", "has time");
  CHECK_REFUSES(model.get_submodule("block."), "block, plain, last");
  CHECK_REFUSES(model.get_submodule<nn::Conv2d>("block.time"), "is a Linear, not a Conv2d");
}

TEST_CASE("children are replaced, inserted and removed, with PyTorch's numbering") {
  nn::Sequential model(nn::Linear(2, 3), nn::ReLU(), nn::Sequential(nn::Tanh(), nn::Linear(3, 4)));
  model.append("head", nn::Linear(4, 5, {.bias = false}));
  nn::Linear& deep = model.get_submodule<nn::Linear>("2.1");

  model.insert(1, nn::LayerNorm(3, {.bias = false}));
  CHECK(keys(model) == "0.weight 0.bias 1.weight 3.1.weight 3.1.bias head.weight");
  CHECK(deep.path() == "3.1");
  const std::unique_ptr<nn::Layer> first = model.pop(0);
  CHECK(first->path().empty());
  CHECK((*first)(ones({2})).shape() == Shape{3});
  model.replace(-1, std::unique_ptr<nn::Layer>(std::make_unique<nn::LayerNorm>(4)));
  model.insert(model.size(), nn::Flatten(0));
  CHECK(keys(model) == "0.weight 2.1.weight 2.1.bias head.weight head.bias");
  CHECK(model(ones({2, 3})).shape() == Shape{8});

  CHECK_REFUSES(model.pop(5), "none at index 5");
  CHECK_REFUSES(model.insert(6, nn::ReLU()), "none at index 6");
  CHECK_REFUSES(model.append(std::unique_ptr<nn::Layer>()), "null");
  model.append("6", nn::ReLU());
  CHECK_REFUSES(model.insert(6, nn::ReLU()), "two would be called");
  CHECK(model.size() == 6);
}

TEST_CASE("a built-in layer can be made again from what it tells of itself") {
  const nn::Conv2d conv(4, 6, {3, 1},
                        {.stride = 2, .padding = {1, 0}, .groups = 2, .bias = false, .padding_mode = PadMode::Reflect});
  CHECK(printed(nn::Conv2d(conv.in_channels(), conv.out_channels(), conv.kernel_size(), conv.options())) ==
        printed(conv));
  const auto up = nn::spectral_norm(nn::ConvTranspose1d(4, 6, 3, {.stride = 2, .output_padding = 1, .groups = 2}));
  CHECK(printed(nn::ConvTranspose1d(up.in_channels(), up.out_channels(), up.kernel_size(), up.options())) ==
        printed(up));
  const nn::Linear linear(2, 3, {.bias = false});
  CHECK(printed(nn::Linear(linear.in_features(), linear.out_features(), linear.options())) == printed(linear));
  const nn::MaxPool2d pool(3, {.stride = 2, .ceil_mode = true});
  CHECK(printed(nn::MaxPool2d(pool.kernel_size(), pool.options())) == printed(pool));
  const nn::BatchNorm2d norm(5, {.eps = 0.5, .momentum = 0.25});
  CHECK(std::tuple(norm.num_features(), norm.eps(), norm.momentum()) == std::tuple(5, 0.5, 0.25));
  CHECK(nn::LeakyReLU(0.25).negative_slope() == 0.25);
}

TEST_CASE("a spectral-norm discriminator trains as PyTorch's, and loads both spellings of its keys", "[device]") {
  const StateDict file = entries_under(test::fixture("extending"), "spectral/");
  nn::Sequential model(nn::spectral_norm(nn::Conv2d(3, 6, 4, {.stride = 2, .padding = 1})), nn::LeakyReLU(0.2),
                       nn::spectral_norm(nn::ConvTranspose2d(6, 4, 3), {.n_power_iterations = 2}), nn::LeakyReLU(0.2),
                       nn::Flatten(), nn::spectral_norm(nn::Linear(144, 1, {.bias = false})));
  model.to(DType::Float64);
  model.to(test::device());
  model.load_state_dict(entries_under(file, "first/"));
  const Tensor real = file.at("real").to(test::device());
  const Tensor fake = file.at("fake").to(test::device());
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    const Tensor loss = relu(1 - model(real)).mean();
    loss += relu(1 + model(fake)).mean();
    loss.backward();
    optimizer.step();
  }
  printed(model);
  nn::summary(model, real);
  for (const auto& [key, value] : model.state_dict()) CHECK(close(value, file.at("last/" + key), 1e-10));
  model.eval();
  CHECK(close(model(real), file.at("output"), 1e-10));
  model.load_state_dict(entries_under(file, "newer/"));
  CHECK(close(model(real), file.at("newer_output"), 1e-10));

  CHECK_REFUSES(model.at<nn::Conv2d>(0).weight(), "weight_orig()");
  CHECK_REFUSES(model.at<nn::Conv2d>(0).add_weight_norm(), "under spectral_norm already");
}

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
TEST_CASE("a layer of any kind that has been moved from throws when it is used") {
  const Tensor x = ones({2, 3, 4, 4});
  const auto check = [&](auto layer) {
    INFO(layer.name());
    {
      const nn::Sequential gone(nn::Identity(), std::move(layer));
    }
    CHECK_REFUSES(layer(x), "moved from");
    CHECK_REFUSES(layer.forward(x), "moved from");
    CHECK_REFUSES(layer.state_dict(), "moved from");
    CHECK_REFUSES(nn::Sequential().append(std::move(layer)), "moved from");
  };
  check(nn::Conv2d(3, 3, 1));
  check(nn::weight_norm(nn::Linear(4, 4)));
  check(nn::BatchNorm2d(3));
  check(nn::GroupNorm(1, 3));
  check(nn::ReflectionPad2d(1));
  check(nn::MaxPool2d(2));
  check(nn::Lambda([](const Tensor& input) { return input; }));
  check(nn::Sequential(nn::ReLU()));

  nn::Sequential model(nn::Conv2d(3, 3, 1), nn::ReLU());
  const nn::ReLU taken = std::move(model.at<nn::ReLU>(1));
  CHECK_REFUSES(model(x), "\"1\"", "moved from");
  const nn::Sequential whole = std::move(model);
  model.append(nn::Identity());
  CHECK(identical(model(x), x));
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

TEST_CASE("a model that runs a trainable layer which it never registered says so, once") {
  struct Forgetful : nn::Layer {
    nn::Linear own{2, 2};
    nn::ReLU stateless;
    Tensor forward(const Tensor& x) override { return stateless(own(x)); }
  };
  const Tensor x = ones({2});
  nn::Sequential model(nn::Linear(2, 2), Forgetful());
  CHECK(warnings_of([&] {
          model(x);
        }).starts_with("hem: layer \"1\" (Forgetful) runs a Linear that it never registered"));
  CHECK(warnings_of([&] { model(x); }).empty());

  Forgetful frozen;
  frozen.own.requires_grad_(false);
  CHECK(warnings_of([&] { frozen(x); }).empty());
  nn::Linear probe(2, 2);
  nn::Linear& first = model.at<nn::Linear>(0);
  first.register_forward_hook([&](const Tensor&, const Tensor& output) { probe(output); });
  model.append(nn::Lambda([&](const Tensor& input) { return first(input); }));
  CHECK(warnings_of([&] { model(x); }).empty());
}

TEST_CASE("a replay refuses to miss a hook or a layer that came after the capture", "[gpu]") {
  nn::Sequential model(nn::Conv1d(1, 1, 1), nn::ReLU());
  model.to(test::device());
  auto step = capture(test::device(), [&](const Tensor& x) {
    model.zero_grad();
    model(x).sum().backward();
    return x;
  });
  const Tensor x = ones({1, 1, 2}, test::on_device());
  for (int call = 0; call < 3; ++call) step(x);
  for (const bool on_layer : {true, false}) {
    const RemovableHandle hook = on_layer ? model[1].register_forward_hook([](const Tensor&, const Tensor&) {})
                                          : model.parameters()[0].register_hook([](const Tensor&) {});
    CHECK_REFUSES(step(x), "a hook has been registered", "call capture again");
    hook.remove();
    CHECK_NOTHROW(step(x));
  }
  model.replace(1, nn::Tanh());
  CHECK_REFUSES(step(x), "call capture again");
}

TEST_CASE("a captured step notices an edit of a list, and an assignment to a layer", "[gpu]") {
  const Tensor x = ones({2}, test::on_device());
  for (const bool assigns : {false, true}) {
    nn::ModuleList layers(nn::LeakyReLU(0.1));
    auto step = capture(test::device(), [&](Tensor value) {
      for (nn::Layer& layer : layers) value = layer(value);
      return value;
    });
    for (int call = 0; call < 3; ++call) step(x);
    if (assigns) {
      layers.at<nn::LeakyReLU>(0) = nn::LeakyReLU(0.5);
    } else {
      layers.append(nn::Tanh());
    }
    CHECK_REFUSES(step(x), "have changed");
  }
}
