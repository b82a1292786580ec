#pragma once

// The small steps between a norm's passes over its input, for all kinds of norm. Statistics are contiguous
// (instances, channels), where batch norm has one instance and the others have one for each sample. The work is split
// into independent tasks: one for each group of channels in each instance, and then one for each channel.

#include <cmath>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// A pointer to floats or to doubles. The kernel that holds it knows which.
struct Reals {
  void* data = nullptr;

  template <class T>
  HEM_PORTABLE T& at(int64_t index) const {
    return static_cast<T*>(data)[index];
  }
};

// The mean of the terms of one group, where each group has `size` of them.
template <class Term>
HEM_PORTABLE double group_mean(int64_t group, int64_t size, const Term& term) {
  if (size == 1) return term(group);
  double sum = 0;
  for (int64_t at = group * size; at < (group + 1) * size; ++at) sum += term(at);
  return sum / static_cast<double>(size);
}

struct NormShape {
  int64_t instances;
  int64_t channels;
  int64_t group_size;  // the channels that share their statistics
  int64_t count;       // the values in one channel of one instance
  int64_t groups = instances * channels / group_size;

  HEM_PORTABLE int64_t tasks() const { return groups + channels; }

  template <class Term>
  HEM_PORTABLE double instance_sum(int64_t channel, const Term& term) const {
    double sum = 0;
    for (int64_t instance = 0; instance < instances; ++instance) sum += term(instance * channels + channel);
    return sum;
  }
};

// From the moments to the coefficients of y = (x - mean) * scale + shift. A group's task combines its parts, and a
// channel's task updates its running statistics. A tensor that the norm lacks has a null pointer.
struct NormCoefficientsKernel {
  NormShape shape;
  bool is_double = false;
  Reals mean = {}, inverse_std = {}, scale = {}, shift = {};  // written
  Reals part_mean = {}, part_variance = {};
  int64_t parts = 1;  // of a group: one for each channel, or just one
  Reals weight = {}, bias = {};
  double eps = 0;
  Reals running_mean = {}, running_var = {};  // updated
  double momentum = 0;
  int64_t* batches = nullptr;  // counts the updates

  HEM_PORTABLE void operator()(int64_t task) const { return is_double ? run<double>(task) : run<float>(task); }

  template <class T>
  HEM_PORTABLE void run(int64_t task) const {
    return task < shape.groups ? run_group<T>(task) : run_channel<T>(task - shape.groups);
  }

  template <class T>
  HEM_PORTABLE void run_group(int64_t task) const {
    const double centre = group_mean(task, parts, [&](int64_t at) { return part_mean.at<T>(at); });
    const double variance = group_mean(task, parts, [&](int64_t at) {
      const double distance = parts > 1 ? part_mean.at<T>(at) - centre : 0;
      return part_variance.at<T>(at) + distance * distance;
    });
    const double inverse = 1 / std::sqrt(variance + eps);
    int64_t at = task * shape.group_size;
    int64_t instance = at;
    for (int64_t channel = unravel(instance, shape.channels); at < (task + 1) * shape.group_size; ++at, ++channel) {
      mean.at<T>(at) = T(centre);
      inverse_std.at<T>(at) = T(inverse);
      scale.at<T>(at) = T(weight.data ? inverse * weight.at<T>(channel) : inverse);
      shift.at<T>(at) = bias.data ? bias.at<T>(channel) : 0;
    }
  }

  template <class T>
  HEM_PORTABLE void run_channel(int64_t channel) const {
    if (running_mean.data == nullptr) return;
    if (channel == 0 && batches != nullptr) ++*batches;
    const auto blend = [&](T& running, const Reals& seen, double correction) {
      const double sum = shape.instance_sum(channel, [&](int64_t at) { return seen.at<T>(at); });
      running = T((1 - momentum) * running + momentum * correction * sum / static_cast<double>(shape.instances));
    };
    blend(running_mean.at<T>(channel), part_mean, 1);
    blend(running_var.at<T>(channel), part_variance,
          static_cast<double>(shape.count) / static_cast<double>(shape.count - 1));
  }
};

// From the sums of g and of g * (x - mean), where g is the upstream gradient. A channel's task gives the gradients of
// the weight and the bias. A group's task gives `slope` and `offset` for the input's gradient, which is
// g * scale + (x - mean) * slope + offset. Those two terms are what flows back through the mean and the variance.
struct NormGradientsKernel {
  NormShape shape;
  bool is_double;
  Reals slope, offset, weight_grad, bias_grad;  // written
  Reals sum, centred_sum, inverse_std, scale;
  bool uses_input_stats;  // running statistics do not depend on the input, so they give no slope or offset

  HEM_PORTABLE void operator()(int64_t task) const { return is_double ? run<double>(task) : run<float>(task); }

  template <class T>
  HEM_PORTABLE void run(int64_t task) const {
    return task < shape.groups ? run_group<T>(task) : run_channel<T>(task - shape.groups);
  }

  template <class T>
  HEM_PORTABLE void run_group(int64_t task) const {
    const auto share = [&](const Reals& sums) {
      return -group_mean(task, shape.group_size, [&](int64_t at) { return double{sums.at<T>(at)} * scale.at<T>(at); }) /
             static_cast<double>(shape.count);
    };
    const int64_t first = task * shape.group_size;
    const double inverse = inverse_std.at<T>(first);
    const double group_slope = uses_input_stats ? share(centred_sum) * inverse * inverse : 0;
    const double group_offset = uses_input_stats ? share(sum) : 0;
    for (int64_t at = first; at < first + shape.group_size; ++at) {
      slope.at<T>(at) = T(group_slope);
      offset.at<T>(at) = T(group_offset);
    }
  }

  template <class T>
  HEM_PORTABLE void run_channel(int64_t channel) const {
    const auto weight_term = [&](int64_t at) { return double{centred_sum.at<T>(at)} * inverse_std.at<T>(at); };
    const auto bias_term = [&](int64_t at) { return sum.at<T>(at); };
    if (weight_grad.data) weight_grad.at<T>(channel) = T(shape.instance_sum(channel, weight_term));
    if (bias_grad.data) bias_grad.at<T>(channel) = T(shape.instance_sum(channel, bias_term));
  }
};

}  // namespace hem::detail
