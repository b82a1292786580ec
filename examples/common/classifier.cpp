#include "common/classifier.hpp"

#include <algorithm>

namespace example {

namespace nn = hem::nn;
using hem::DType;
using hem::Tensor;

namespace {

hem::Shape one_for_each_channel(const hem::Shape& sample) {
  hem::Shape shape = hem::Shape::filled(sample.rank(), 1);
  shape[0] = sample[0];
  return shape;
}

template <class Conv, class BatchNorm, class MaxPool, class AveragePool>
void add_layers(nn::Sequential& layers, const hem::Shape& sample, int64_t kernel, int64_t classes) {
  int64_t channels = sample[0];
  int64_t side = *std::max_element(sample.begin() + 1, sample.end());
  int64_t width = 32;
  do {
    for (int repeat = 0; repeat < 2; ++repeat) {
      layers.append(Conv(std::exchange(channels, width), width, kernel, {.padding = kernel / 2, .bias = false}));
      layers.append(BatchNorm(width));
      layers.append(nn::ReLU());
    }
    layers.append(MaxPool(2, {.ceil_mode = true}));
    side = (side + 1) / 2;
    width = std::min<int64_t>(2 * width, 96);
  } while (side > 4);
  layers.append(AveragePool(side));
  layers.append(nn::Flatten());
  layers.append(nn::Dropout(0.2));
  layers.append(nn::Linear(channels * hem::Shape::filled(sample.rank() - 1, side).numel(), classes));
}

}  // namespace

Classifier::Classifier(const hem::Shape& sample, int64_t classes)
    : mean_(register_buffer("mean", hem::zeros(one_for_each_channel(sample)))),
      spread_(register_buffer("std", hem::ones(one_for_each_channel(sample)))) {
  if (sample.rank() == 2) {
    add_layers<nn::Conv1d, nn::BatchNorm1d, nn::MaxPool1d, nn::AdaptiveAvgPool1d>(layers_, sample, 5, classes);
  } else {
    add_layers<nn::Conv2d, nn::BatchNorm2d, nn::MaxPool2d, nn::AdaptiveAvgPool2d>(layers_, sample, 3, classes);
  }
}

void Classifier::measure(const Tensor& samples) {
  const Tensor values = samples.to(DType::Float32);
  const hem::Ints axes = samples.dim() == 3 ? hem::Ints{0, 2} : hem::Ints{0, 2, 3};
  const Tensor spread = values.var(axes, {.correction = 0, .keepdim = true}).sqrt().squeeze(0);
  mean_.copy_(values.mean(axes, true).squeeze(0));
  spread_.copy_(hem::where(spread > 0, spread, 1));
}

// From zero, one pass moves the statistics a tenth of the way.
void Classifier::settle(const Tensor& samples) {
  const hem::NoGrad no_grad;
  std::vector<Tensor> statistics;
  for (const auto& [name, buffer] : named_buffers()) {
    if (name.ends_with("running_mean") || name.ends_with("running_var")) statistics.push_back(buffer.zero_());
  }
  train();
  forward(samples);
  for (const Tensor& buffer : statistics) buffer.div_(nn::BatchNormOptions{}.momentum);
}

Tensor Classifier::forward(const Tensor& x) {
  return layers_((x.to(mean_.device()).to(DType::Float32) - mean_) / spread_);
}

}  // namespace example
