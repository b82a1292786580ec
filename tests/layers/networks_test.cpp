// Real networks, retyped from fixtures/make_networks.py.

#include <cmath>
#include <cstdlib>

#include "tests/support/exports.hpp"

using namespace hem;
using namespace hem::nn;

namespace {

template <class... Layers>
void extend(Sequential& model, Layers... layers) {
  (model.append(std::move(layers)), ...);
}

class Residual : public Layer {
 public:
  explicit Residual(Sequential layers) : body_(register_module("body", std::move(layers))) {}
  Tensor forward(const Tensor& x) override { return x + body_(x); }

 private:
  Sequential& body_;
};

Sequential cyclegan() {
  Sequential model(ReflectionPad2d(3), Conv2d(3, 4, 7), InstanceNorm2d(4), ReLU());
  for (const int64_t width : {6, 8})
    extend(model, Conv2d(width - 2, width, 3, {.stride = 2, .padding = 1}), InstanceNorm2d(width), ReLU());
  for (int block = 0; block < 9; ++block) {
    model.append(Residual(Sequential(ReflectionPad2d(1), Conv2d(8, 8, 3), InstanceNorm2d(8), ReLU(), ReflectionPad2d(1),
                                     Conv2d(8, 8, 3), InstanceNorm2d(8))));
  }
  for (const int64_t width : {6, 4}) {
    extend(model, ConvTranspose2d(width + 2, width, 3, {.stride = 2, .padding = 1, .output_padding = 1}),
           InstanceNorm2d(width), ReLU());
  }
  extend(model, ReflectionPad2d(3), Conv2d(4, 3, 7), Tanh());
  return model;
}

class UNet : public Layer {
 public:
  Tensor forward(const Tensor& input) override {
    Tensor x = input;
    std::vector<Tensor> skips;
    for (Layer& stage : down_) {
      x = stage(skips.empty() ? x : max_pool2d(x, 2));
      skips.push_back(x);
    }
    for (Layer& stage : up_) {
      skips.pop_back();
      x = interpolate(x, {.scale_factor = 2, .mode = InterpolateMode::Bilinear, .align_corners = true});
      const int64_t dy = skips.back().size(2) - x.size(2);
      const int64_t dx = skips.back().size(3) - x.size(3);
      x = stage(cat({skips.back(), pad(x, {dx / 2, dx - dx / 2, dy / 2, dy - dy / 2})}, 1));
    }
    return head_(x);
  }

 private:
  static Sequential twice(int64_t in, int64_t out) {
    return Sequential(Conv2d(in, out, 3, {.padding = 1, .bias = false}), BatchNorm2d(out), ReLU(),
                      Conv2d(out, out, 3, {.padding = 1, .bias = false}), BatchNorm2d(out), ReLU());
  }

  ModuleList& down_ =
      register_module("down", ModuleList(twice(1, 4), twice(4, 4), twice(4, 6), twice(6, 6), twice(6, 8)));
  ModuleList& up_ = register_module("up", ModuleList(twice(14, 6), twice(12, 4), twice(8, 4), twice(8, 4)));
  Conv2d& head_ = register_module("head", Conv2d(4, 3, 1));
};

class TemporalBlock : public Layer {
 public:
  TemporalBlock(int64_t in, int64_t out, int64_t dilation) {
    for (const int64_t channels : {in, out}) {
      extend(net_, weight_norm(Conv1d(channels, out, 3, {.padding = 2 * dilation, .dilation = dilation})),
             Lambda([dilation](const Tensor& x) { return x.slice(2, 0, -2 * dilation); }), ReLU(), Dropout(0));
    }
    if (in != out) downsample_ = &register_module("downsample", Conv1d(in, out, 1));
  }
  Tensor forward(const Tensor& x) override { return relu(net_(x) + (downsample_ ? (*downsample_)(x) : x)); }

 private:
  Sequential& net_ = register_module("net", Sequential());
  Conv1d* downsample_ = nullptr;
};

Sequential tcn() {
  return Sequential(TemporalBlock(2, 6, 1), TemporalBlock(6, 6, 2), TemporalBlock(6, 6, 4), TemporalBlock(6, 6, 8),
                    Conv1d(6, 2, 1));
}

class MelGanBlock : public Layer {
 public:
  MelGanBlock(int64_t channels, int64_t dilation)
      : block_(register_module("block", Sequential(LeakyReLU(0.2), ReflectionPad1d(dilation),
                                                   weight_norm(Conv1d(channels, channels, 3, {.dilation = dilation})),
                                                   LeakyReLU(0.2), weight_norm(Conv1d(channels, channels, 1))))),
        shortcut_(register_module("shortcut", weight_norm(Conv1d(channels, channels, 1)))) {}
  Tensor forward(const Tensor& x) override { return shortcut_(x) + block_(x); }

 private:
  Sequential& block_;
  Conv1d& shortcut_;
};

Sequential melgan() {
  Sequential model(ReflectionPad1d(3), weight_norm(Conv1d(5, 8, 7)));
  for (const auto& [in, out, ratio] : {std::array<int64_t, 3>{8, 6, 8}, {6, 4, 8}, {4, 4, 2}, {4, 4, 2}}) {
    extend(model, LeakyReLU(0.2),
           weight_norm(ConvTranspose1d(in, out, 2 * ratio, {.stride = ratio, .padding = ratio / 2})),
           MelGanBlock(out, 1), MelGanBlock(out, 3), MelGanBlock(out, 9));
  }
  extend(model, LeakyReLU(0.2), ReflectionPad1d(3), weight_norm(Conv1d(4, 1, 7)), Tanh());
  return model;
}

class UNet3d : public Layer {
 public:
  Tensor forward(const Tensor& x) override {
    const Tensor top = down_[0](x);
    const Tensor middle = down_[1](max_pool3d(top, 2));
    const Tensor bottom = down_[2](max_pool3d(middle, 2));
    const Tensor risen = up_[0](cat({middle, grow_[0](bottom)}, 1));
    return head_(up_[1](cat({top, grow_[1](risen)}, 1)));
  }

 private:
  static Sequential twice(int64_t in, int64_t out) {
    return Sequential(Conv3d(in, out, 3, {.padding = 1, .padding_mode = PadMode::Circular}), GroupNorm(2, out), ELU(),
                      ReplicationPad3d(1), Conv3d(out, out, 3), BatchNorm3d(out), SiLU());
  }

  ModuleList& down_ = register_module("down", ModuleList(twice(1, 4), twice(4, 4), twice(4, 6)));
  ModuleList& grow_ = register_module(
      "grow", ModuleList(ConvTranspose3d(6, 4, 2, {.stride = 2}), ConvTranspose3d(4, 4, 2, {.stride = 2})));
  ModuleList& up_ = register_module("up", ModuleList(twice(8, 4), twice(8, 4)));
  Conv3d& head_ = register_module("head", Conv3d(4, 1, 1));
};

Sequential mobilenet() {
  const auto inverted = [](int64_t stride) {
    return Sequential(Conv2d(4, 16, 1, {.bias = false}), BatchNorm2d(16), ReLU6(),
                      Conv2d(16, 16, 3, {.stride = stride, .padding = 1, .groups = 16, .bias = false}), BatchNorm2d(16),
                      ReLU6(), Conv2d(16, 4, 1, {.bias = false}), BatchNorm2d(4));
  };
  Sequential model = inverted(2);
  extend(model, Residual(inverted(1)), AdaptiveAvgPool2d(1), Flatten(), Linear(4, 5));
  return model;
}

class ConvNeXtBlock : public Layer {
 public:
  Tensor forward(const Tensor& x) override {
    Tensor y = norm_(dwconv_(x).permute({0, 2, 3, 1}));
    y = pwconv2_(gelu(pwconv1_(y)));
    const Tensor response = y.norm(2, {1, 2}, true);
    y = y * response / (response.mean(-1, true) + 1e-6);
    return x + drop_path_((gamma_ * y).permute({0, 3, 1, 2}));
  }

 private:
  Tensor& gamma_ = register_parameter("gamma", full({6}, 0.5));
  Layer& dwconv_ = register_module("dwconv", Conv2d(6, 6, 7, {.padding = 3, .groups = 6}));
  Layer& norm_ = register_module("norm", LayerNorm(6, {.eps = 1e-6}));
  Layer& pwconv1_ = register_module("pwconv1", Linear(6, 24));
  Layer& pwconv2_ = register_module("pwconv2", Linear(24, 6));
  Layer& drop_path_ = register_module("drop_path", StochasticDepth(0));
};

class MobileNetV3Block : public Layer {
 public:
  Tensor forward(const Tensor& x) override {
    const Tensor y = expand_(x);
    return x + project_(y * squeeze_(y));
  }

 private:
  Layer& expand_ = register_module("expand", Sequential(Conv2d(4, 12, 1, {.bias = false}), BatchNorm2d(12), Hardswish(),
                                                        Conv2d(12, 12, 5, {.padding = 2, .groups = 12, .bias = false}),
                                                        BatchNorm2d(12), Hardswish()));
  Layer& squeeze_ = register_module(
      "squeeze", Sequential(AdaptiveAvgPool2d(1), Conv2d(12, 4, 1), ReLU(), Conv2d(4, 12, 1), Hardsigmoid()));
  Layer& project_ = register_module("project", Sequential(Conv2d(12, 4, 1, {.bias = false}), BatchNorm2d(4)));
};

class DiffusionBlock : public Layer {
 public:
  Tensor forward(const Tensor& input) override {
    const Tensor steps = steps_.repeat({input.size(0) / 2});
    const Tensor kept = (1 - linspace(1e-4, 0.02, 100, input.options())).cumprod(0);
    Tensor x = input * kept.gather(0, steps).sqrt().reshape({-1, 1, 1, 1});
    const Tensor angles = steps.unsqueeze(1) * exp(arange(4, x.options()) * (-std::log(10000) / 3));
    const Tensor embedded = cat({angles.sin(), angles.cos()}, 1) + label_(classes_.repeat({input.size(0) / 2}));
    const std::vector<Tensor> scale_shift = time_(embedded).reshape({-1, 16, 1, 1}).chunk(2, 1);
    x = x + second_(first_(x) * (1 + scale_shift[0]) + scale_shift[1]);
    const std::vector<Tensor> qkv = qkv_(x).reshape({x.size(0), 3, 2, 4, -1}).transpose(-1, -2).unbind(1);
    return x + out_(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]).transpose(-1, -2).reshape(x.shape()));
  }

 private:
  Tensor& steps_ = register_buffer("steps", tensor<int64_t>({3, 70}));
  Tensor& classes_ = register_buffer("classes", tensor<int64_t>({2, 0}));
  Layer& label_ = register_module("label", Embedding(3, 8));
  Layer& time_ = register_module("time", Sequential(Linear(8, 8), Mish(), Linear(8, 16)));
  Layer& first_ = register_module("first", Sequential(Conv2d(8, 8, 3, {.padding = 1}), GroupNorm(2, 8)));
  Layer& second_ = register_module("second", Sequential(SiLU(), Conv2d(8, 8, 3, {.padding = 1})));
  Layer& qkv_ = register_module("qkv", Sequential(GroupNorm(2, 8), Conv2d(8, 24, 1, {.bias = false})));
  Layer& out_ = register_module("out", Conv2d(8, 8, 1));
};

class SpatialTransformer : public Layer {
 public:
  Tensor forward(const Tensor& x) override {
    const Tensor identity = tensor({1, 0, 0, 0, 1, 0}, x.options());
    const Tensor theta = (locate_(x) / 4 + identity).reshape({-1, 2, 3});
    return classify_(grid_sample(x, affine_grid(theta, x.shape())));
  }

 private:
  Layer& locate_ =
      register_module("locate", Sequential(Conv2d(2, 4, 3), PReLU(4), AdaptiveMaxPool2d(3), Flatten(), Linear(36, 6)));
  Layer& classify_ =
      register_module("classify", Sequential(Conv2d(2, 3, 3, {.stride = 2}), Softplus(), Flatten(), Linear(36, 4)));
};

class BasicBlock : public Layer {
 public:
  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : conv1_(register_module("conv1", Conv2d(in, out, 3, {.stride = stride, .padding = 1, .bias = false}))),
        bn1_(register_module("bn1", BatchNorm2d(out))),
        conv2_(register_module("conv2", Conv2d(out, out, 3, {.padding = 1, .bias = false}))),
        bn2_(register_module("bn2", BatchNorm2d(out))) {
    if (in != out) extend(downsample_, Conv2d(in, out, 1, {.stride = stride, .bias = false}), BatchNorm2d(out));
  }
  Tensor forward(const Tensor& x) override { return relu(bn2_(conv2_(relu(bn1_(conv1_(x))))) + downsample_(x)); }

 private:
  Layer &conv1_, &bn1_, &conv2_, &bn2_;
  Sequential& downsample_ = register_module("downsample", Sequential());
};

Sequential resnet18() {
  Sequential model;
  model.append("conv1", Conv2d(3, 64, 7, {.stride = 2, .padding = 3, .bias = false}));
  model.append("bn1", BatchNorm2d(64));
  extend(model, ReLU(), MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (int64_t stage = 1, in = 64, out = 64; stage <= 4; ++stage, in = out, out *= 2)
    model.append("layer" + std::to_string(stage), Sequential(BasicBlock(in, out, out / in), BasicBlock(out, out, 1)));
  extend(model, AdaptiveAvgPool2d(1), Flatten());
  model.append("fc", Linear(512, 1000));
  return model;
}

using test::entries_under;

// Three steps in Float64 give PyTorch's gradients and its last state.
template <class Optimizer, class Criterion, class Options>
void check_training(const StateDict& file, Layer& model, Criterion criterion, const Options& options) {
  const Tensor input = file.at("input").to(test::device());
  Optimizer optimizer(model.parameters(), options);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    const Tensor output = model(input.to(DType::Float64));
    criterion(output, file.at("target").to(test::device()), {}).backward();
    if (step == 0) {
      CHECK(test::close(output, file.at("output"), 1e-9));
      for (const auto& entry : model.named_parameters()) {
        CAPTURE(entry.first);
        // A bias before a norm has no gradient in exact arithmetic, so both sides hold only rounding errors.
        constexpr double rounding = 1e-13;
        const Tensor& expected = file.at("grad/" + entry.first);
        if (expected.abs().max().item<double>() < rounding) {
          CHECK(entry.second.grad().abs().max().template item<double>() < rounding);
        } else {
          CHECK(test::close(entry.second.grad(), expected, 1e-9));
        }
      }
    }
    optimizer.step();
  }
  for (const auto& entry : model.state_dict()) {
    CAPTURE(entry.first);
    CHECK(test::close(entry.second, file.at("last/" + entry.first), 1e-9));
  }
}

template <class Optimizer, class Options, class LossOptions>
void check_network(const std::string& name, Layer&& model,
                   Tensor (*criterion)(const Tensor&, const Tensor&, const LossOptions&), const Options& options) {
  const StateDict file = entries_under(test::fixture("networks"), name + "/");
  const Tensor input = file.at("input").to(test::device());
  model.to(test::device());
  model.load_state_dict(entries_under(file, "first/"));
  CHECK(test::close(model(input), file.at("output"), 1e-4));

  const std::vector<Tensor> batches{input, cat({input, input.flip(-1), input / 2})};
  test::check_export(name, model, batches);
  const Frozen frozen = freeze(model, input);
  for (const Tensor& batch : batches) CHECK(test::close(frozen(batch), model(batch), 1e-4));

  model.train();
  model.to(DType::Float64);
  model.load_state_dict(entries_under(file, "first/"));
  Graph copy = trace(model, input.to(DType::Float64)).clone();
  check_training<Optimizer>(file, model, criterion, options);
  check_training<Optimizer>(file, copy, criterion, options);
}

}  // namespace

TEST_CASE("CycleGAN's generator matches PyTorch", "[device][exports]") {
  check_network<optim::Adam>("cyclegan", cyclegan(), l1_loss, optim::AdamOptions{.lr = 2e-4, .betas = {0.5, 0.999}});
}

TEST_CASE("a U-Net on an odd size matches PyTorch", "[device][exports]") {
  check_network<optim::SGD>("unet", UNet(), cross_entropy,
                            optim::SGDOptions{.lr = 0.01, .momentum = 0.9, .nesterov = true});
}

TEST_CASE("a TCN matches PyTorch", "[device][exports]") {
  check_network<optim::RMSprop>("tcn", tcn(), mse_loss, optim::RMSpropOptions{.lr = 1e-3});
}

TEST_CASE("MelGAN's generator matches PyTorch", "[device][exports]") {
  check_network<optim::AdamW>("melgan", melgan(), smooth_l1_loss, optim::AdamWOptions{.lr = 1e-3});
}

TEST_CASE("a 3d U-Net matches PyTorch", "[device][exports]") {
  check_network<optim::SGD>("unet3d", UNet3d(), binary_cross_entropy_with_logits,
                            optim::SGDOptions{.lr = 0.05, .momentum = 0.9});
}

TEST_CASE("MobileNetV2's blocks match PyTorch", "[device][exports]") {
  check_network<optim::SGD>("mobilenet", mobilenet(), cross_entropy,
                            optim::SGDOptions{.lr = 0.05, .weight_decay = 1e-2});
}

TEST_CASE("a ConvNeXt block matches PyTorch", "[device][exports]") {
  check_network<optim::AdamW>("convnext", ConvNeXtBlock(), mse_loss, optim::AdamWOptions{.lr = 1e-3});
}

TEST_CASE("a MobileNetV3 block matches PyTorch", "[device][exports]") {
  check_network<optim::SGD>("mobilenet_v3", MobileNetV3Block(), mse_loss,
                            optim::SGDOptions{.lr = 0.05, .momentum = 0.9});
}

TEST_CASE("a DDPM block with attention matches PyTorch", "[device][exports]") {
  check_network<optim::SGD>("ddpm", DiffusionBlock(), mse_loss, optim::SGDOptions{.lr = 0.05, .momentum = 0.9});
}

TEST_CASE("a spatial transformer matches PyTorch", "[device][exports]") {
  check_network<optim::SGD>("spatial_transformer", SpatialTransformer(), cross_entropy,
                            optim::SGDOptions{.lr = 0.05, .momentum = 0.9});
}

// Outside the default suite. HEM_RESNET18 names the file that fixtures/make_resnet18.py writes.
TEST_CASE("ResNet-18 with trained weights gives PyTorch's logits", "[.][resnet18]") {
  const char* path = std::getenv("HEM_RESNET18");
  REQUIRE(path != nullptr);
  const StateDict file = load(path);
  Sequential model = resnet18();
  REQUIRE(model.load_state_dict(file, {.strict = false}).missing_keys.empty());
  model.eval();
  CHECK((model(file.at("input")) - file.at("logits")).abs().max().item<double>() < 1e-3);
}
