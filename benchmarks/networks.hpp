#pragma once

// The reference networks. networks.py has the same ones for PyTorch.

#include <hem/hem.hpp>

namespace bench {

namespace nn = hem::nn;

class Residual : public nn::Layer {
 public:
  explicit Residual(nn::Sequential body) : body_(register_module("body", std::move(body))) {}
  hem::Tensor forward(const hem::Tensor& x) override { return x + body_(x); }

 private:
  nn::Sequential& body_;
};

template <class... Layers>
void add(nn::Sequential& model, Layers... layers) {
  (model.append(std::move(layers)), ...);
}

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

}  // namespace bench
