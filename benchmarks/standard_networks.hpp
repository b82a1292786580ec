#pragma once

// Well-known networks, written as a user would write them, with ten classes and no dropout. standard_networks.py has
// the same ones for PyTorch.

#include <hem/hem.hpp>

namespace bench {

namespace nn = hem::nn;
using hem::Tensor;

template <class... Layers>
void add(nn::Sequential& model, Layers... layers) {
  (model.append(std::move(layers)), ...);
}

inline nn::Conv2d unbiased_conv(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return nn::Conv2d(in, out, kernel, {.stride = stride, .padding = (kernel - 1) / 2, .groups = groups, .bias = false});
}

inline void add_classifier(nn::Sequential& model, int64_t features) {
  add(model, nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(features, 10));
}

class BasicBlock : public nn::Layer {
 public:
  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : conv1_(register_module("conv1", unbiased_conv(in, out, 3, stride))),
        bn1_(register_module("bn1", nn::BatchNorm2d(out))),
        conv2_(register_module("conv2", unbiased_conv(out, out, 3))),
        bn2_(register_module("bn2", nn::BatchNorm2d(out))),
        downsample_(register_module("downsample", nn::Sequential())) {
    if (stride != 1) add(downsample_, unbiased_conv(in, out, 1, stride), nn::BatchNorm2d(out));
  }

  Tensor forward(const Tensor& x) override {
    const Tensor y = hem::relu(bn1_(conv1_(x)));
    return hem::relu(bn2_(conv2_(y)) + downsample_(x));
  }

 private:
  nn::Conv2d& conv1_;
  nn::BatchNorm2d& bn1_;
  nn::Conv2d& conv2_;
  nn::BatchNorm2d& bn2_;
  nn::Sequential& downsample_;
};

inline nn::Sequential resnet18() {
  nn::Sequential model(unbiased_conv(3, 64, 7, 2), nn::BatchNorm2d(64), nn::ReLU(),
                       nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (const auto& [in, out] : {std::pair{64, 64}, {64, 128}, {128, 256}, {256, 512}})
    add(model, BasicBlock(in, out, out / in), BasicBlock(out, out, 1));
  add_classifier(model, 512);
  return model;
}

class SqueezeExcite : public nn::Layer {
 public:
  SqueezeExcite(int64_t channels, int64_t squeezed)
      : fc1_(register_module("fc1", nn::Conv2d(channels, squeezed, 1))),
        fc2_(register_module("fc2", nn::Conv2d(squeezed, channels, 1))) {}

  Tensor forward(const Tensor& x) override {
    return x * hem::sigmoid(fc2_(hem::silu(fc1_(hem::adaptive_avg_pool2d(x, 1)))));
  }

 private:
  nn::Conv2d& fc1_;
  nn::Conv2d& fc2_;
};

struct MobileStage {
  int64_t expansion;
  int64_t out;
  int64_t blocks;
  int64_t stride;
  int64_t kernel = 3;
};

template <class Activation>
class InvertedResidual : public nn::Layer {
 public:
  InvertedResidual(int64_t in, const MobileStage& stage, int64_t stride, bool squeezes)
      : body_(register_module("body", nn::Sequential())), adds_input_(stride == 1 && in == stage.out) {
    const int64_t wide = in * stage.expansion;
    if (wide != in) add(body_, unbiased_conv(in, wide, 1), nn::BatchNorm2d(wide), Activation());
    add(body_, unbiased_conv(wide, wide, stage.kernel, stride, wide), nn::BatchNorm2d(wide), Activation());
    if (squeezes) add(body_, SqueezeExcite(wide, in / 4));
    add(body_, unbiased_conv(wide, stage.out, 1), nn::BatchNorm2d(stage.out));
  }

  Tensor forward(const Tensor& x) override { return adds_input_ ? x + body_(x) : body_(x); }

 private:
  nn::Sequential& body_;
  bool adds_input_;
};

template <class Activation>
nn::Sequential inverted_residuals(const std::vector<MobileStage>& stages, bool squeezes) {
  int64_t in = 32;
  nn::Sequential model(unbiased_conv(3, in, 3, 2), nn::BatchNorm2d(in), Activation());
  for (const MobileStage& stage : stages) {
    for (int64_t block = 0; block < stage.blocks; ++block, in = stage.out)
      add(model, InvertedResidual<Activation>(in, stage, block == 0 ? stage.stride : 1, squeezes));
  }
  add(model, unbiased_conv(in, 1280, 1), nn::BatchNorm2d(1280), Activation());
  add_classifier(model, 1280);
  return model;
}

inline nn::Sequential mobilenet_v2() {
  return inverted_residuals<nn::ReLU6>(
      {{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}},
      /*squeezes=*/false);
}

inline nn::Sequential efficientnet_b0() {
  return inverted_residuals<nn::SiLU>({{1, 16, 1, 1},
                                       {6, 24, 2, 2},
                                       {6, 40, 2, 2, 5},
                                       {6, 80, 3, 2},
                                       {6, 112, 3, 1, 5},
                                       {6, 192, 4, 2, 5},
                                       {6, 320, 1, 1}},
                                      /*squeezes=*/true);
}

class ChannelLayerNorm : public nn::Layer {
 public:
  explicit ChannelLayerNorm(int64_t channels) : norm_(register_module("norm", nn::LayerNorm(channels))) {}
  Tensor forward(const Tensor& x) override { return norm_(x.permute({0, 2, 3, 1})).permute({0, 3, 1, 2}); }

 private:
  nn::LayerNorm& norm_;
};

class ConvNextBlock : public nn::Layer {
 public:
  explicit ConvNextBlock(int64_t channels)
      : conv_(register_module("conv", nn::Conv2d(channels, channels, 7, {.padding = 3, .groups = channels}))),
        norm_(register_module("norm", nn::LayerNorm(channels))),
        fc1_(register_module("fc1", nn::Linear(channels, 4 * channels))),
        fc2_(register_module("fc2", nn::Linear(4 * channels, channels))),
        gamma_(register_parameter("gamma", hem::full({channels}, 0.1))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor y = norm_(conv_(x).permute({0, 2, 3, 1}));
    return x + (gamma_ * fc2_(hem::gelu(fc1_(y)))).permute({0, 3, 1, 2});
  }

 private:
  nn::Conv2d& conv_;
  nn::LayerNorm& norm_;
  nn::Linear& fc1_;
  nn::Linear& fc2_;
  Tensor& gamma_;
};

inline nn::Sequential convnext_atto() {
  nn::Sequential model(nn::Conv2d(3, 40, 4, {.stride = 4}), ChannelLayerNorm(40));
  for (const auto& [channels, blocks] : {std::pair{40, 2}, {80, 2}, {160, 6}, {320, 2}}) {
    if (channels > 40) add(model, ChannelLayerNorm(channels / 2), nn::Conv2d(channels / 2, channels, 2, {.stride = 2}));
    for (int block = 0; block < blocks; ++block) add(model, ConvNextBlock(channels));
  }
  add(model, nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::LayerNorm(320), nn::Linear(320, 10));
  return model;
}

inline nn::Sequential double_conv(int64_t in, int64_t out) {
  return nn::Sequential(unbiased_conv(in, out, 3), nn::BatchNorm2d(out), nn::ReLU(), unbiased_conv(out, out, 3),
                        nn::BatchNorm2d(out), nn::ReLU());
}

// One level of a U-Net, around the levels below it.
class UNetLevel : public nn::Layer {
 public:
  template <class Below>
  UNetLevel(int64_t in, int64_t channels, Below below)
      : down_(register_module("down", double_conv(in, channels))),
        below_(register_module("below", std::move(below))),
        upsample_(register_module("upsample", nn::ConvTranspose2d(2 * channels, channels, 2, {.stride = 2}))),
        up_(register_module("up", double_conv(2 * channels, channels))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor skip = down_(x);
    return up_(hem::cat({skip, upsample_(below_(hem::max_pool2d(skip, 2)))}, 1));
  }

 private:
  nn::Sequential& down_;
  nn::Layer& below_;
  nn::ConvTranspose2d& upsample_;
  nn::Sequential& up_;
};

inline nn::Sequential unet() {
  return nn::Sequential(UNetLevel(3, 16, UNetLevel(16, 32, UNetLevel(32, 64, double_conv(64, 128)))),
                        nn::Conv2d(16, 3, 1));
}

// The discriminator's convolutions down to 256 channels, and the generator's back to the image.
inline nn::Sequential dcgan() {
  const auto up = [](int64_t in, int64_t out) {
    return nn::ConvTranspose2d(in, out, 4, {.stride = 2, .padding = 1, .bias = false});
  };
  nn::Sequential model(unbiased_conv(3, 64, 4, 2), nn::LeakyReLU(0.2));
  for (const int64_t in : {64, 128})
    add(model, unbiased_conv(in, 2 * in, 4, 2), nn::BatchNorm2d(2 * in), nn::LeakyReLU(0.2));
  for (const int64_t out : {128, 64}) add(model, up(2 * out, out), nn::BatchNorm2d(out), nn::ReLU());
  add(model, up(64, 3), nn::Tanh());
  return model;
}

}  // namespace bench
