#pragma once

// The small steps between a norm's passes over its input, for all kinds of norm. Statistics are contiguous
// (instances, channels), where batch norm has one instance and the others have one for each sample. The work is split
// into independent tasks: one for each group of channels in each instance, and then one for each channel.

#include <cmath>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// A pointer to floats or to doubles, which are read and written as doubles.
struct Reals {
  void* data = nullptr;
  bool is_double = false;

  HEM_PORTABLE double load(int64_t at) const {
    return is_double ? static_cast<const double*>(data)[at] : static_cast<const float*>(data)[at];
  }
  HEM_PORTABLE void store(int64_t at, double value) const {
    if (is_double) {
      static_cast<double*>(data)[at] = value;
    } else {
      static_cast<float*>(data)[at] = static_cast<float>(value);
    }
  }
};

struct NormShape {
  int64_t instances;
  int64_t channels;
  int64_t group_size;  // the channels that share their statistics
  int64_t count;       // the values in one channel of one instance
  int64_t groups = instances * channels / group_size;

  HEM_PORTABLE int64_t tasks() const { return groups + channels; }

  template <class Term>
  HEM_PORTABLE double group_mean(int64_t group, const Term& term) const {
    double sum = 0;
    for (int64_t at = group * group_size; at < (group + 1) * group_size; ++at) sum += term(at);
    return sum / static_cast<double>(group_size);
  }

  template <class Term>
  HEM_PORTABLE double instance_sum(int64_t channel, const Term& term) const {
    double sum = 0;
    for (int64_t instance = 0; instance < instances; ++instance) sum += term(instance * channels + channel);
    return sum;
  }
};

// From each channel's mean and variance to the coefficients of y = (x - mean) * scale + shift. A group's task combines
// its channels, and a channel's task updates its running statistics. A tensor that the norm lacks has a null pointer.
struct NormCoefficientsKernel {
  NormShape shape;
  Reals mean, inverse_std, scale, shift;  // written
  Reals channel_mean, channel_variance, weight, bias;
  double eps;
  Reals running_mean, running_var;  // updated
  double momentum;

  HEM_PORTABLE void operator()(int64_t task) const {
    if (task >= shape.groups) return update_running_stats(task - shape.groups);
    const double centre = shape.group_mean(task, [&](int64_t at) { return channel_mean.load(at); });
    const double variance = shape.group_mean(task, [&](int64_t at) {
      const double distance = shape.group_size > 1 ? channel_mean.load(at) - centre : 0;
      return channel_variance.load(at) + distance * distance;
    });
    const double inverse = 1 / std::sqrt(variance + eps);
    int64_t at = task * shape.group_size;
    int64_t instance = at;
    for (int64_t channel = unravel(instance, shape.channels); at < (task + 1) * shape.group_size; ++at, ++channel) {
      mean.store(at, centre);
      inverse_std.store(at, inverse);
      scale.store(at, weight.data ? inverse * weight.load(channel) : inverse);
      shift.store(at, bias.data ? bias.load(channel) : 0.0);
    }
  }

  HEM_PORTABLE void update_running_stats(int64_t channel) const {
    if (running_mean.data == nullptr) return;
    const auto blend = [&](const Reals& running, const Reals& seen, double correction) {
      const double sum = shape.instance_sum(channel, [&](int64_t at) { return seen.load(at); });
      running.store(channel, (1 - momentum) * running.load(channel) +
                                 momentum * correction * sum / static_cast<double>(shape.instances));
    };
    blend(running_mean, channel_mean, 1);
    blend(running_var, channel_variance, static_cast<double>(shape.count) / static_cast<double>(shape.count - 1));
  }
};

// From the sums of g and of g * (x - mean), where g is the upstream gradient. A channel's task gives the gradients of
// the weight and the bias. A group's task gives `slope` and `offset` for the input's gradient, which is
// g * scale + (x - mean) * slope + offset. Those two terms are what flows back through the mean and the variance.
struct NormGradientsKernel {
  NormShape shape;
  Reals slope, offset, weight_grad, bias_grad;  // written
  Reals sum, centred_sum, inverse_std, scale;
  bool uses_input_stats;  // running statistics do not depend on the input, so they give no slope or offset

  HEM_PORTABLE void operator()(int64_t task) const {
    if (task >= shape.groups) return sum_channel(task - shape.groups);
    const auto share = [&](const Reals& sums) {
      return -shape.group_mean(task, [&](int64_t at) { return sums.load(at) * scale.load(at); }) /
             static_cast<double>(shape.count);
    };
    const int64_t first = task * shape.group_size;
    const auto inverse = inverse_std.load(first);
    const double group_slope = uses_input_stats ? share(centred_sum) * inverse * inverse : 0;
    const double group_offset = uses_input_stats ? share(sum) : 0;
    for (int64_t at = first; at < first + shape.group_size; ++at) {
      slope.store(at, group_slope);
      offset.store(at, group_offset);
    }
  }

  HEM_PORTABLE void sum_channel(int64_t channel) const {
    const auto weight_term = [&](int64_t at) { return centred_sum.load(at) * inverse_std.load(at); };
    const auto bias_term = [&](int64_t at) { return sum.load(at); };
    if (weight_grad.data) weight_grad.store(channel, shape.instance_sum(channel, weight_term));
    if (bias_grad.data) bias_grad.store(channel, shape.instance_sum(channel, bias_term));
  }
};

}  // namespace hem::detail
