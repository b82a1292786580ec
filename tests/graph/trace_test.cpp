// Tracing. The reference for a graph is the eager model, which other tests hold to PyTorch's numbers.

#include <cmath>

#include "tests/graph/models.hpp"
#include "tests/support/exports.hpp"

using namespace hem;
using test::close, test::noise, test::Tensors;

namespace {

using Function = std::function<Tensor(const Tensor&)>;

class TwoWays : public nn::LayerOf<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&)> {
 public:
  std::pair<Tensor, Tensor> forward(const Tensor& a, const Tensor& b) override { return {mix_(a) + b, mix_(b) * a}; }

 private:
  nn::Linear& mix_ = register_module("mix", nn::Linear(3, 3));
};

// Keeps things from call to call, in each way that a graph can follow.
class Remembering : public nn::Layer {
 public:
  Tensor forward(const Tensor& x) override {
    if (!places_.defined()) places_ = arange(3, x.options());
    norm_.eval();
    if (is_training()) mean_ = 0.5 * (mean_ + x.mean(0).detach());
    features = norm_(x) * places_ + mean_;
    return features.reshape({x.size(0), -1});
  }

  Tensor features;

 private:
  nn::BatchNorm1d& norm_ = register_module("norm", nn::BatchNorm1d(3));
  Tensor& mean_ = register_buffer("mean", zeros({3}));
  Tensor places_;
};

}  // namespace

TEST_CASE("sizes that a model computes follow the batch and the image", "[device][exports]") {
  const std::vector<std::pair<std::string, Function>> functions{
      {"reshape", [](const Tensor& x) { return x.reshape({x.size(0) * x.size(1), x.size(2) * x.size(3)}); }},
      {"count",
       [](const Tensor& x) {
         return x / x.numel() + 1.0F / static_cast<float>(x.size(0)) + 1 / std::sqrt(x.size(2) * x.size(3));
       }},
      {"halves", [](const Tensor& x) { return cat(x.chunk(2, 3), 3).slice(2, x.size(2) / 2, x.size(2) - 1); }},
      {"places",
       [](const Tensor& x) { return x + arange(x.size(3), x.options()) * ones({x.size(0), 1, 1, 1}, x.options()); }},
      {"literal", [](const Tensor& x) { return x.sum() * tensor({x.size(0), x.size(2) + 1}, x.options()); }},
      {"whole window", [](const Tensor& x) { return avg_pool2d(x, {x.size(2), x.size(3)}); }},
      {"resize back",
       [](const Tensor& x) {
         return interpolate(max_pool2d(x, 2), {.size = {x.size(2), x.size(3)}, .mode = InterpolateMode::Bilinear});
       }},
      {"pad to match",
       [](const Tensor& x) {
         const Tensor up = interpolate(max_pool2d(x, 4), {.scale_factor = 4});
         const int64_t rows = x.size(2) - up.size(2), columns = x.size(3) - up.size(3);
         return x + pad(up, {columns / 2, columns - columns / 2, rows / 2, rows - rows / 2}, PadMode::Reflect);
       }},
      {"pad to multiple", [](const Tensor& x) { return pad(x, {0, (8 - x.size(3) % 8) % 8, x.size(2) % 2, 0}); }},
      {"adaptive", [](const Tensor& x) { return adaptive_avg_pool2d(x, {3, 5}) + adaptive_max_pool2d(x, {3, 5}); }},
      {"same", [](const Tensor& x) {
         return conv2d(x, ones({1, 2, 3, 4}, x.options()), {},
                       {.stride = 2, .padding = same, .padding_mode = {PadMode::Symmetric, PadMode::Constant}});
       }}};
  const Tensors inputs{noise({1, 2, 8, 8}), noise({4, 2, 8, 8}), noise({7, 2, 11, 18}), noise({2, 2, 45, 13})};
  for (const auto& [name, function] : functions) {
    CAPTURE(name);
    nn::Lambda model(function);
    nn::Graph graph = nn::trace(model, inputs[0], {.free_image_size = true});
    const nn::Frozen frozen = nn::freeze(model, inputs[0], {.free_image_size = true});
    for (const Tensor& x : inputs) {
      CHECK(close(graph(x), model(x), 1e-6));
      CHECK(close(frozen(x), model(x), 1e-5));
    }
    CHECK(close(nn::trace(model, inputs[0])(inputs[1]), model(inputs[1]), 1e-6));
    test::check_export("sizes " + name, model, inputs, {.free_image_size = true});
  }
}

TEST_CASE("a size that was read and never seen to vary is not baked in silently") {
  nn::Lambda resizing([](const Tensor& x) { return interpolate(max_pool2d(x, 2), {.size = x.size(2)}); });
  CHECK_REFUSES(nn::trace(resizing, noise({1, 2, 8, 8}))(noise({1, 2, 6, 6})), "size of axis 2", "free_image_size");
  nn::Conv2d conv(2, 3, 3);
  const Tensor larger = noise({2, 2, 9, 7});
  CHECK(close(nn::trace(conv, noise({1, 2, 4, 4}))(larger), conv(larger), 0));
  CHECK_REFUSES(nn::trace(conv, larger)(noise({2, 9, 7})), "needs 4 axes");
  nn::Sequential classifier(nn::Flatten(), nn::Linear(8, 2));
  CHECK_REFUSES(onnx::save(classifier, noise({1, 2, 2, 2}), "unwritten.onnx", {.free_image_size = true}),
                "takes no other");
}

TEST_CASE("what no graph can hold is refused by its layer's path") {
  const Tensor outside = ones({3});
  const std::vector<std::pair<std::string, Function>> functions{
      {"reads the value", [](const Tensor& x) { return x.sum().item<double>() > 0 ? x : -x; }},
      {"reads the value", [](const Tensor& x) { return x * x.to_vector<float>().front(); }},
      {"reads the value", [&](const Tensor& x) { return x * outside.sum().item<double>(); }},
      {"depends on the values", [](const Tensor& x) { return x * x.nonzero().size(0); }},
      {"runs other ops", [](const Tensor& x) { return x.size(0) > 4 ? relu(x) : x * 2; }},
      {"runs other ops", [](const Tensor& x) { return stack(x.unbind(0)); }},
      {"no simple formula", [](const Tensor& x) { return x * (x.size(0) * x.size(0) % 5); }},
      {"through a view",
       [](const Tensor& x) {
         Tensor y = zeros_like(x);
         y.select(1, 0).fill_(1);
         return y;
       }},
      {"never registered", [&](const Tensor& x) { return x * outside.add_(1); }}};
  for (const auto& [phrase, function] : functions) {
    nn::Sequential model{nn::ReLU(), nn::Lambda(function)};
    CHECK_REFUSES(nn::trace(model, ones({2, 3})), "cannot trace", phrase,
                  phrase == "through a view" ? "" : "layer \"1\" (Lambda)");
  }
  CHECK(test::holds(outside, {1, 1, 1}));
}

TEST_CASE("a graph has both modes, and tracing changes nothing", "[device]") {
  nn::Sequential model(nn::spectral_norm(nn::Linear(4, 6)), nn::BatchNorm1d(6), nn::Dropout(0.5));
  model.to(test::device());
  const Tensor x = noise({5, 4});
  const StateDict before = model.state_dict().clone();
  const std::uint64_t drawn = default_generator().offset();
  model.eval();
  nn::Graph copy = nn::trace(model, x.slice(0, 0, 1)).clone();
  CHECK(default_generator().offset() == drawn);
  CHECK((!model.is_training() && !copy.is_training()));
  for (const auto& [key, tensor] : model.state_dict()) CHECK(test::identical(tensor, before.at(key)));

  for (const bool training : {true, false}) {
    Tensors outputs;
    for (nn::Layer* layer : std::initializer_list<nn::Layer*>{&model, &copy}) {
      manual_seed(1);
      layer->train(training);
      outputs.push_back((*layer)(x));
    }
    CHECK(close(outputs[1], outputs[0], 1e-6));
  }
  CHECK(copy.state_dict().at("1.num_batches_tracked").item<int>() == 1);
  for (const auto& [key, tensor] : model.state_dict()) CHECK(close(copy.state_dict().at(key), tensor, 1e-6));
}

TEST_CASE("in-place ops, detach and NoGrad keep their gradients in a graph", "[device]") {
  nn::Lambda model([](const Tensor& x) {
    Tensor scale;
    {
      const NoGrad no_grad;
      scale = x * 2;
    }
    const Tensor y = x * scale;
    y += x.detach() * x;
    return y *= 3;
  });
  const Tensor x = test::values({1, 2}, {1, 2}).requires_grad_();
  const Tensor y = nn::trace(model, zeros_like(x))(x);
  CHECK(test::holds(y, {9, 36}));
  CHECK(test::holds(grad(y.sum(), {x})[0], {9, 18}));
}

TEST_CASE("a model may have several inputs and outputs", "[device][exports]") {
  TwoWays model;
  model.to(test::device());
  const Tensors examples{noise({1, 3}), noise({1, 3})}, inputs{noise({4, 3}), noise({4, 3})};
  const auto outputs_of = [&](const Tensors& given) {
    return std::apply([](const auto&... parts) { return Tensors{parts...}; }, model(given[0], given[1]));
  };
  nn::Graph graph = nn::trace(model, examples);
  for (const Tensors& outputs : {graph.run(inputs), nn::freeze(graph, examples).run(inputs)}) {
    for (std::size_t i = 0; i < 2; ++i) CHECK(close(outputs[i], outputs_of(inputs)[i], 1e-6));
  }
  CHECK(graph.input_shapes() == std::vector<Shape>{{-1, 3}, {-1, 3}});
  CHECK_REFUSES(graph(inputs[0]), "takes 2 inputs");
  CHECK_REFUSES(nn::freeze(model, examples)(inputs[0]), "2 outputs");
  test::check_export("two ways", model, {{examples, outputs_of(examples)}, {inputs, outputs_of(inputs)}});
}

TEST_CASE("a layer with its own kernel is one node, also in a clone and a frozen model") {
  auto model = std::make_unique<nn::Sequential>(nn::Linear(3, 3), test::OwnScale(2), nn::ReLU());
  const Tensor x = noise({4, 3});
  const Tensor wanted = (*model)(x).detach();
  nn::Graph copy = nn::trace(*model, x.slice(0, 0, 1)).clone();
  const nn::Frozen frozen = nn::freeze(*model, x.slice(0, 0, 1));
  CHECK(test::printed(copy).find("1.factor, OwnScale)") != std::string::npos);
  CHECK_REFUSES(onnx::save(*model, x, "unwritten.onnx"), "layer \"1\" (OwnScale)", "kernel of its own");

  for (const Tensor& parameter : model->parameters()) nn::init::zeros_(parameter);
  CHECK(close(frozen(x), wanted, 1e-6));
  CHECK(close(copy(x), wanted, 0));
  copy(x).sum().backward();
  CHECK(close(copy.parameters().back().grad(), wanted.sum() / 2, 1e-6));
  CHECK(!model->parameters().back().grad().defined());
  model.reset();
  CHECK_REFUSES(frozen(x), "has been destroyed");
}

TEST_CASE("a clone keeps tied weights tied, and frozen ones frozen") {
  nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2));
  model.at<nn::Linear>(1).weight() = model.at<nn::Linear>(0).weight();
  model.at<nn::Linear>(0).bias().requires_grad_(false);
  const nn::Graph copy = nn::trace(model, ones({1, 2})).clone();
  REQUIRE(copy.parameters().size() == 3);
  CHECK(copy.state_dict().size() == 4);
  CHECK((copy.parameters()[0].requires_grad() && !copy.parameters()[1].requires_grad()));
}

TEST_CASE("a model may keep a cache and its features, assign to a buffer, and hold a norm in eval mode") {
  Remembering model;
  const Tensor x = randn({4, 3});
  nn::Graph copy = nn::trace(model, x).clone();
  CHECK(test::holds(model.state_dict().at("mean"), {0, 0, 0}));
  CHECK(model.features.shape() == x.shape());
  for (int call = 0; call < 2; ++call) CHECK(close(copy(x), model(x), 1e-6));

  Tensor previous = zeros({1});
  nn::Lambda recurrent([&](const Tensor& input) { return previous = input + previous.sum(); });
  CHECK_REFUSES(nn::trace(recurrent, x), "its previous call");

  nn::BatchNorm1d teacher(3);
  teacher.requires_grad_(false);
  nn::Lambda student([&](const Tensor& input) { return teacher(input + 1); });
  nn::trace(student, x);
  CHECK(test::holds(teacher.running_mean(), {0, 0, 0}));
}

TEST_CASE("no size is taken for another that happened to equal it") {
  const nn::Module nothing;
  const auto mean = [](const Tensor& x) { return x.sum() / (x.size(0) * x.size(2) * x.size(3)); };
  const nn::Traceable two(nothing, [&](const Tensors& x) { return Tensors{mean(x[0]) + 2 * mean(x[1])}; });
  nn::Graph graph = nn::trace(two, {ones({2, 1, 4, 4}), ones({2, 1, 4, 4})}, {.free_image_size = true});
  CHECK(test::holds(graph.run({ones({2, 1, 4, 4}), ones({6, 1, 16, 12})})[0], {3}));

  nn::Lambda longer([](const Tensor& x) { return x / std::max(x.size(2), x.size(3)); });
  CHECK_REFUSES(nn::trace(longer, ones({1, 1, 8, 16}), {.free_image_size = true}), "no simple formula");
  nn::Lambda capped([](const Tensor& x) { return x / std::min<int64_t>(x.size(0), 64); });
  CHECK_REFUSES(nn::trace(capped, ones({2, 1})), "no simple formula");
  nn::Lambda squeezed([](const Tensor& x) { return x.squeeze().sum(-1); });
  CHECK_REFUSES(onnx::save(squeezed, ones({1, 4, 1}), "unwritten.onnx"), "loses the batch axis");
}

TEST_CASE("draws into an empty tensor are ops, and a gradient hook keeps its layer as it is") {
  nn::Lambda drop_path(
      [](const Tensor& x) { return x * empty({x.size(0), 1}).uniform_(1, 2).floor() + randint(5, 6, {1}); });
  CHECK(test::holds(nn::freeze(drop_path, ones({1, 2}))(ones({2, 2})), {6, 6, 6, 6}));
  CHECK(test::printed(nn::trace(drop_path, ones({1, 2}))).find("layer(") == std::string::npos);

  nn::Sequential reversing(nn::PReLU(), nn::Lambda([](const Tensor& x) {
                             Tensor y = x * 2;
                             if (y.requires_grad()) y.register_hook([](const Tensor& grad) { return -grad; });
                             return y;
                           }));
  const Tensor x = ones({1, 1}).requires_grad_();
  CHECK(test::holds(grad(nn::trace(reversing, ones({1, 1}))(x), {x})[0], {-2}));
}
