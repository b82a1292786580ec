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

Classifier::Classifier(const hem::Shape& sample, int64_t classes, nn::Graph backbone)
    : mean_(register_buffer("mean", hem::zeros(one_for_each_channel(sample)))),
      spread_(register_buffer("std", hem::ones(one_for_each_channel(sample)))) {
  const std::vector<hem::Shape> inputs = backbone.input_shapes();
  if (inputs.size() != 1 || inputs.front().rank() != sample.rank() + 1)
    throw hem::Error("--from: the model must have one input, with a batch axis and the samples' " +
                     std::to_string(sample.rank()) + " axes");
  std::vector<int64_t> sides;
  for (int64_t axis = 1; axis < sample.rank(); ++axis)
    sides.push_back(inputs.front()[axis + 1] > 0 ? inputs.front()[axis + 1] : sample[axis]);
  const int64_t channels = inputs.front()[1] > 0 ? inputs.front()[1] : sample[0];
  if (channels != sample[0] && sample[0] != 1 && channels != 1)
    throw hem::Error("--from: the model takes " + std::to_string(channels) + " channels, and the samples have " +
                     std::to_string(sample[0]));
  layers_.append(nn::Lambda([sides, channels, sample](const Tensor& x) {
    const bool has_size = std::equal(sides.begin(), sides.end(), sample.begin() + 1);
    Tensor resized = has_size ? x : hem::interpolate(x, {.size = sides, .mode = hem::InterpolateMode::Linear});
    return channels == sample[0] ? resized : hem::cat(std::vector(channels, resized.mean(1, true)), 1);
  }));
  layers_.append(std::move(backbone));
  // Features come as (N, C), as tokens of (N, L, C), or as maps of (N, C, ...).
  const bool is_series = sample.rank() == 2;
  layers_.append(nn::Lambda([is_series](const Tensor& x) {
    return x.dim() == 2 ? x : x.dim() == 3 && !is_series ? x.mean(1) : x.flatten(2).mean(2);
  }));
  hem::Shape one = sample;
  one.insert(0, 1);
  eval();
  const hem::NoGrad no_grad;
  const nn::Linear& head = layers_.append(nn::Linear(layers_(hem::zeros(one)).size(1), classes));
  for (const Tensor& parameter : head.parameters()) nn::init::zeros_(parameter);
  // The backbone needs a low learning rate. This lets the new head learn faster at the same one.
  layers_.append(nn::Lambda([](const Tensor& x) { return x * 10; }));
  train();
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
