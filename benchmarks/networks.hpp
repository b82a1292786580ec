#pragma once

// The reference networks. networks.py has the same ones for PyTorch.

#include <hem/hem.hpp>
#include <map>

#include "standard_networks.hpp"

namespace bench {

class Residual : public nn::Layer {
 public:
  explicit Residual(nn::Sequential body) : body_(register_module("body", std::move(body))) {}
  hem::Tensor forward(const hem::Tensor& x) override { return x + body_(x); }

 private:
  nn::Sequential& body_;
};

inline nn::Sequential lenet() {
  return nn::Sequential(nn::ZeroPad2d(2), nn::Conv2d(1, 6, 5), nn::ReLU(), nn::MaxPool2d(2), nn::Conv2d(6, 16, 5),
                        nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(400, 120), nn::ReLU(),
                        nn::Linear(120, 84), nn::ReLU(), nn::Linear(84, 10));
}

inline nn::Sequential fashion() {
  nn::Sequential model;
  const auto stage = [&](auto pad, int64_t in, int64_t out) {
    add(model, std::move(pad), nn::Conv2d(in, out, 3, {.bias = false}), nn::BatchNorm2d(out), nn::ReLU());
  };
  stage(nn::ZeroPad2d(1), 1, 32);
  stage(nn::ReflectionPad2d(1), 32, 32);
  add(model, nn::MaxPool2d(2));
  stage(nn::ReplicationPad2d(1), 32, 64);
  stage(nn::CircularPad2d(1), 64, 64);
  add(model, nn::MaxPool2d(2), nn::Flatten(), nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10));
  return model;
}

inline nn::Sequential style() {
  const auto stage = [](nn::Sequential& to, int64_t in, int64_t out, int64_t kernel, int64_t stride, bool relu) {
    add(to, nn::ReflectionPad2d(kernel / 2), nn::Conv2d(in, out, kernel, {.stride = stride, .bias = false}),
        nn::InstanceNorm2d(out, {.affine = true}));
    if (relu) add(to, nn::ReLU());
  };
  nn::Sequential model;
  stage(model, 3, 32, 7, 1, true);
  stage(model, 32, 64, 3, 2, true);
  for (int block = 0; block < 3; ++block) {
    nn::Sequential body;
    stage(body, 64, 64, 3, 1, true);
    stage(body, 64, 64, 3, 1, false);
    add(model, Residual(std::move(body)));
  }
  add(model, nn::Upsample({.scale_factor = 2}));
  stage(model, 64, 32, 3, 1, true);
  add(model, nn::ReflectionPad2d(3), nn::Conv2d(32, 3, 7), nn::Tanh());
  return model;
}

inline nn::Sequential tcn() {
  nn::Sequential model(nn::ReplicationPad1d({2, 0}), nn::Conv1d(1, 32, 3));
  for (int64_t dilation = 1; dilation <= 32; dilation *= 2) {
    add(model, Residual(nn::Sequential(nn::ConstantPad1d({2 * dilation, 0}, 0.0),
                                       nn::Conv1d(32, 32, 3, {.dilation = dilation}), nn::ReLU())));
  }
  add(model, nn::Conv1d(32, 1, 1));
  return model;
}

inline nn::Sequential periodic3d() {
  return nn::Sequential(nn::CircularPad3d(1), nn::Conv3d(1, 16, 3), nn::GELU(), nn::CircularPad3d(1),
                        nn::Conv3d(16, 16, 3), nn::GELU(), nn::CircularPad3d(1), nn::Conv3d(16, 1, 3));
}

using Stage = std::array<int64_t, 4>;  // inputs, outputs, kernel, stride

inline nn::Sequential odd() {
  nn::Sequential model;
  for (const auto& [in, out, kernel, stride] : {Stage{3, 13, 5, 1}, {13, 21, 5, 2}, {21, 37, 3, 1}, {37, 50, 3, 2}})
    add(model, nn::Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2}), nn::LeakyReLU());
  add_classifier(model, 50);
  return model;
}

inline nn::Sequential mobile() {
  nn::Sequential model(nn::Conv2d(3, 24, 3, {.stride = 2, .padding = 1}));
  for (const auto& [in, out, kernel, stride] : {Stage{24, 24, 3, 1}, {24, 40, 5, 2}, {40, 40, 3, 1}}) {
    const int64_t wide = 4 * in;
    add(model, nn::Conv2d(in, wide, 1), nn::BatchNorm2d(wide), nn::ReLU6(),
        nn::Conv2d(wide, wide, kernel, {.stride = stride, .padding = kernel / 2, .groups = wide}),
        nn::BatchNorm2d(wide), nn::ReLU6(), nn::Conv2d(wide, out, 1), nn::BatchNorm2d(out));
  }
  add_classifier(model, 40);
  return model;
}

inline nn::Sequential decoder() {
  nn::Sequential model;
  for (const auto& [in, out] : {std::pair{3, 32}, {32, 64}})
    add(model, nn::Conv2d(in, out, 4, {.stride = 2, .padding = 1}), nn::GroupNorm(4, out), nn::SiLU());
  add(model, nn::ConvTranspose2d(64, 32, 4, {.stride = 2, .padding = 1}), nn::ReLU(),
      nn::ConvTranspose2d(32, 3, 4, {.stride = 2, .padding = 1}));
  return model;
}

inline nn::Sequential wide() {
  nn::Sequential model;
  for (const auto& [in, out] : {std::pair{3, 128}, {128, 256}, {256, 256}})
    add(model, nn::Conv2d(in, out, 3, {.padding = 1}), nn::BatchNorm2d(out), nn::ReLU(), nn::MaxPool2d(2));
  add(model, nn::Flatten(), nn::Linear(1024, 10));
  return model;
}

// The grid wraps around in longitude.
inline nn::Sequential weather() {
  nn::Sequential model;
  for (const auto& [in, out] : {std::pair{5, 48}, {48, 48}, {48, 48}, {48, 5}}) {
    add(model, nn::CircularPad2d({2, 2, 0, 0}), nn::Conv2d(in, out, 5, {.padding = {2, 0}}));
    if (out > 5) add(model, nn::ELU());
  }
  return model;
}

inline nn::Sequential network(const std::string& name) {
  const std::map<std::string, nn::Sequential (*)()> makers{{"lenet", lenet},
                                                           {"fashion", fashion},
                                                           {"style", style},
                                                           {"tcn", tcn},
                                                           {"periodic3d", periodic3d},
                                                           {"odd", odd},
                                                           {"mobile", mobile},
                                                           {"decoder", decoder},
                                                           {"wide", wide},
                                                           {"weather", weather},
                                                           {"resnet18", resnet18},
                                                           {"mobilenet_v2", mobilenet_v2},
                                                           {"efficientnet_b0", efficientnet_b0},
                                                           {"convnext_atto", convnext_atto},
                                                           {"unet", unet},
                                                           {"dcgan", dcgan}};
  return makers.at(name)();
}

}  // namespace bench
