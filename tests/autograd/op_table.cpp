#include "tests/autograd/op_table.hpp"

#include <cmath>

namespace test {

using namespace hem;
using enum PadMode;

namespace {

using In = const std::vector<Tensor>&;

template <class Layer, class... Arguments>
OpCase padding_layer(const Ints& amounts, Arguments... arguments) {
  return {Layer(amounts, arguments...).name(), [=](In x) { return Layer(amounts, arguments...)(x[0]); }};
}

OpCase unary(const std::string& name, const std::function<Tensor(const Tensor&)>& function) {
  return {name, [=](In x) { return function(x[0]); }};
}

OpCase wide_pad(const std::string& name, PadMode mode) {
  return {"pad wide " + name, [=](In x) { return pad(x[0], {7, 9, 0, 5}, mode); }};
}

OpCase padded_conv(const std::string& name, PadMode mode) {
  return {"conv2d " + name, [=](In x) { return conv2d(x[0], x[1], {}, {.padding = {1, 2}, .padding_mode = mode}); }};
}

OpCase resize(const std::string& name, const InterpolateOptions& options) {
  return {name, [=](In x) { return interpolate(x[0], options); }};
}

Tensor running_statistics(Tensor (*norm)(const Tensor&, const NormOptions&), In x, double momentum) {
  const NormOptions options{.running_mean = x[1].clone(), .running_var = x[2].clone(), .momentum = momentum};
  norm(x[0], options);
  return stack({options.running_mean, options.running_var});
}

std::vector<OpCase> arithmetic() {
  return {
      {"add", [](In x) { return x[0] + x[1]; }},
      {"sub", [](In x) { return x[0] - x[1]; }},
      {"mul", [](In x) { return x[0] * x[1]; }},
      {"div", [](In x) { return x[0] / x[1]; }},
      {"numbers", [](In x) { return (2 - x[0] * 3) / 4 + 1.5 / (x[0] + 1) - (-x[0]); }},
      {"rank 0", [](In x) { return x[0] * x[1] + x[0]; }},
      unary("abs", hem::abs),
      unary("sqrt", hem::sqrt),
      unary("exp", hem::exp),
      unary("log", hem::log),
      unary("erf", hem::erf),
      unary("sin", hem::sin),
      unary("cos", hem::cos),
      unary("atan", hem::atan),
      unary("rsqrt", hem::rsqrt),
      unary("log1p", hem::log1p),
      {"floor round sign", [](In x) { return (x[0].floor() + x[0].round() * 10 + x[0].sign() * 100) * x[0]; }},
      {"floor round sign of integers",
       [](In x) { return (x[0] - 4).floor() + x[0].round() * 10 + (x[0] - 4).sign() * 100; }},
      {"lerp", [](In x) { return lerp(x[0], x[1], x[2]); }},
      {"lerp number", [](In x) { return x[0].lerp(x[1], 0.1) * x[0].lerp(x[1], 0.8); }},
      {"linspace", [](In x) { return x[0] * linspace(-1, 2.5, 19, x[0].options()); }},
      {"attention", [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2]); }},
      {"attention causal",
       [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.7}); }},
      {"attention mask", [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]}); }},
      {"attention bias", [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3]}); }},
      {"pow numbers", [](In x) { return x[0].pow(2) + x[0].pow(3) + x[0].pow(-1.5) + x[0].pow(0) + x[0].pow(1); }},
      {"pow roots", [](In x) { return x[0].pow(0.5) + x[0].pow(-0.5) + x[0].pow(-1) + x[0].pow(-2); }},
      {"pow tensors", [](In x) { return pow(x[0], x[1]); }},
      {"pow of a number", [](In x) { return pow(2.5, x[0]); }},
      {"clamp", [](In x) { return x[0].clamp(-0.5, 0.7) + x[0].clamp(0.1) * x[0].clamp(std::nullopt, 0.3); }},
      {"maximum minimum", [](In x) { return maximum(x[0], x[1]) * 2 + minimum(x[0], x[1]); }},
      {"where", [](In x) { return where(x[0] > x[1], x[0] * x[0], x[1]); }},
      {"comparisons",
       [](In x) {
         return stack({x[0] == x[1], x[0] != x[1], (x[0] < x[1]), x[0] <= x[1], (x[0] > x[1]), x[0] >= x[1]});
       }},
      {"integers", [](In x) { return (x[0] - x[1] * 3).abs().pow(2) + (-x[0]).clamp(-4); }},
      {"matmul", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul batched", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul batch by matrix", [](In x) { return matmul(x[0], x[1]); }},
      {"matmul vectors",
       [](In x) {
         return matmul(matmul(x[0], x[1]), matmul(x[1].transpose(1, 2), x[0]).select(0, 0)) + matmul(x[0], x[0]);
       }},
      {"linear", [](In x) { return linear(x[0], x[1], x[2]); }},
      {"linear vector", [](In x) { return linear(x[0], x[1]); }},
  };
}

std::vector<OpCase> shaping() {
  return {
      {"reshape", [](In x) { return x[0].permute({2, 0, 1}).reshape({4, -1}); }},
      {"flatten", [](In x) { return x[0].transpose(0, -1).flatten(1, 2); }},
      {"squeeze", [](In x) { return x[0].squeeze({0, 1}).unsqueeze(-1) + x[0].squeeze().sum(); }},
      {"expand", [](In x) { return x[0].expand({2, -1, 4}); }},
      {"expand_copy", [](In x) { return expand_copy(x[0], {2, -1, 4}); }},
      {"slice", [](In x) { return x[0].slice(0, 1).slice(1, -6, -1, 2).slice(2, std::nullopt, 100); }},
      {"select", [](In x) { return x[0].select(1, -2); }},
      {"index_select", [](In x) { return x[0].index_select(1, x[1]); }},
      {"flip", [](In x) { return x[0].flip({0, -1}); }},
      {"cat", [](In x) { return cat({x[0], x[1], x[0]}, -2); }},
      {"stack", [](In x) { return stack({x[0], x[1]}, -1); }},
      {"split", [](In x) { return cat({x[0].split(3, 1)[2], x[0].split({1, 0, 6}, -2)[2]}, 1); }},
      {"chunk", [](In x) { return x[0].chunk(4, -1)[0] * x[0].chunk(4, -1).back(); }},
      {"unbind", [](In x) { return x[0].unbind(1)[0] * x[0].unbind(1).back(); }},
      {"repeat", [](In x) { return x[0].repeat({2, 1, 3, 2}); }},
      {"roll", [](In x) { return x[0].roll({1, -7}, {1, -1}) * x[0].roll(5); }},
      {"pixel_shuffle", [](In x) { return pixel_shuffle(x[0], 2); }},
      {"pixel_unshuffle", [](In x) { return pixel_unshuffle(x[0], 3); }},
      {"one_hot", [](In x) { return one_hot(x[0], 5); }},
      {"sum", [](In x) { return x[0].sum({0, -1}) * x[0].sum(); }},
      {"mean", [](In x) { return x[0].mean({1, 3}, true) * x[0].mean(); }},
      {"var", [](In x) { return x[0].var({0, 2}) + x[0].var({}, {.correction = 0}); }},
      {"std", [](In x) { return x[0].std({0, 2}) + x[0].std({}, {.correction = 0}); }},
      {"norm", [](In x) { return x[0].norm(2, {0, 2}, true) * x[0].norm(); }},
      {"norm orders",
       [](In x) {
         return x[0].norm(0, 1) + x[0].norm(1, 1) + x[0].norm(3, 1) + x[0].norm(-1.5, 1) +
                x[0].norm(HUGE_VAL, 1) * x[0].norm(-HUGE_VAL, 1);
       }},
      {"any all",
       [](In x) {
         return stack({x[0].any(1), x[0].all(-2), (x[0] > 0).any({0, 1}, true).expand({4, 1, 5}).squeeze(1)});
       }},
      {"cumsum", [](In x) { return x[0].cumsum(1) * x[0].cumsum(-1); }},
      {"cumprod", [](In x) { return x[0].cumprod(1) + x[0].cumprod(-1); }},
      {"cumprod zeros", [](In x) { return x[0].cumprod(1); }},
      {"cumsum cumprod integers", [](In x) { return (x[0] > 1).cumsum(0) + x[0].cumprod(1); }},
      {"max min", [](In x) { return x[0].max({0, 2}, true) * x[0].min(1, true) + x[0].max(); }},
      {"argmax argmin", [](In x) { return x[0].argmax(1) * 100 + x[0].argmin(1) * 10 + x[0].argmax(); }},
      {"argmax two axes", [](In x) { return x[0].argmax({0, 2}); }},
  };
}

std::vector<OpCase> selection() {
  return {
      {"gather", [](In x) { return x[0].gather(1, x[1]); }},
      {"gather expanded", [](In x) { return x[0].gather(-1, x[1].expand({2, 3, 6})); }},
      {"gather one long line", [](In x) { return x[0].gather(0, x[1]); }},
      {"scatter", [](In x) { return x[0].scatter(1, x[1], x[2]); }},
      {"scatter number", [](In x) { return x[0].scatter(-1, x[1], 2.5); }},
      {"scatter integers", [](In x) { return x[0].scatter(0, x[1], x[2]) + x[0].scatter_add(0, x[1], x[2]) * 10; }},
      {"scatter_add", [](In x) { return x[0].scatter_add(2, x[1], x[2]); }},
      {"masked_fill", [](In x) { return x[0].masked_fill(x[1] > 0, -3) * x[0].masked_fill(x[1] == 0, x[2]); }},
      {"masked_select", [](In x) { return x[0].masked_select(x[1] > 0); }, /*reads_back=*/true},
      {"nonzero", [](In x) { return x[0].nonzero(); }, /*reads_back=*/true},
      {"sort", [](In x) { return x[0].sort().values * x[0].sort(1, true).values; }},
      {"sort indices", [](In x) { return x[0].sort().indices * 100 + x[0].sort(0, true).indices; }},
      {"topk", [](In x) { return x[0].topk(2, 1).values * x[0].topk(2, 1, false).values; }},
      {"topk indices", [](In x) { return x[0].topk(3).indices; }},
      {"embedding", [](In x) { return embedding(x[0], x[1]); }},
  };
}

std::vector<OpCase> padding() {
  const Ints one{3, 1};
  const Ints two{2, -1, 0, 3};
  const Ints three{1, 2, -1, 1, 2, 0};
  return {
      padding_layer<nn::ConstantPad1d>(one, 1.5),
      padding_layer<nn::ConstantPad2d>(two, 1.5),
      padding_layer<nn::ConstantPad3d>(three, 1.5),
      padding_layer<nn::ZeroPad1d>(one),
      padding_layer<nn::ZeroPad2d>(two),
      padding_layer<nn::ZeroPad3d>(three),
      padding_layer<nn::ReflectionPad1d>(one),
      padding_layer<nn::ReflectionPad2d>(two),
      padding_layer<nn::ReflectionPad3d>(three),
      padding_layer<nn::ReplicationPad1d>(one),
      padding_layer<nn::ReplicationPad2d>(two),
      padding_layer<nn::ReplicationPad3d>(three),
      padding_layer<nn::CircularPad1d>(one),
      padding_layer<nn::CircularPad2d>(two),
      padding_layer<nn::CircularPad3d>(three),
      wide_pad("reflect", Reflect),
      wide_pad("replicate", Replicate),
      wide_pad("circular", Circular),
      wide_pad("symmetric", Symmetric),
      {"pad_axes",
       [](In x) { return pad_axes(x[0], {{0, 1, 0, Circular}, {-1, 2, 1, Symmetric}, {1, 1, 1, Constant}}, -2); }},
  };
}

std::vector<OpCase> activations() {
  return {
      unary("relu", relu),
      unary("relu6", relu6),
      unary("silu", silu),
      unary("hardswish", hardswish),
      unary("tanh", hem::tanh),
      unary("sigmoid", sigmoid),
      unary("logsigmoid", logsigmoid),
      {"leaky_relu", [](In x) { return leaky_relu(x[0], 0.2); }},
      {"elu", [](In x) { return elu(x[0], 1.3); }},
      {"gelu", [](In x) { return gelu(x[0]); }},
      {"gelu tanh", [](In x) { return gelu(x[0], GeluApproximation::Tanh); }},
      unary("hardsigmoid", hardsigmoid),
      unary("mish", mish),
      {"softplus", [](In x) { return softplus(x[0]) + softplus(x[0], 0.7, 2); }},
      {"prelu", [](In x) { return prelu(x[0], x[1]); }},
      {"prelu one slope", [](In x) { return prelu(x[0], x[1]); }},
      {"softmax", [](In x) { return softmax(x[0], 1); }},
      {"log_softmax", [](In x) { return log_softmax(x[0], -1); }},
  };
}

std::vector<OpCase> convolutions() {
  return {
      {"conv1d", [](In x) { return conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 3, .dilation = 2}); }},
      {"conv1d unbatched same", [](In x) { return conv1d(x[0], x[1], {}, {.padding = same}); }},
      {"conv2d", [](In x) { return conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = {1, 0}}); }},
      {"conv2d groups", [](In x) { return conv2d(x[0], x[1], x[2], {.groups = 2}); }},
      {"conv2d depthwise", [](In x) { return conv2d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .groups = 3}); }},
      {"conv2d multiplier", [](In x) { return conv2d(x[0], x[1], {}, {.groups = 2}); }},
      padded_conv("reflect", Reflect),
      padded_conv("replicate", Replicate),
      padded_conv("circular", Circular),
      {"conv2d two modes",
       [](In x) { return conv2d(x[0], x[1], {}, {.padding = 1, .padding_mode = {Replicate, Circular}}); }},
      {"conv3d", [](In x) { return conv3d(x[0], x[1], x[2], {.stride = {1, 2, 1}, .padding = {1, 0, 1}}); }},
      {"conv_transpose1d",
       [](In x) {
         return conv_transpose1d(x[0], x[1], x[2], {.stride = 3, .padding = 2, .output_padding = 1, .dilation = 2});
       }},
      {"conv_transpose2d",
       [](In x) {
         return conv_transpose2d(x[0], x[1], x[2],
                                 {.stride = {2, 1}, .padding = {1, 0}, .output_padding = {1, 0}, .groups = 2});
       }},
      {"conv_transpose2d depthwise", [](In x) { return conv_transpose2d(x[0], x[1], {}, {.stride = 2, .groups = 3}); }},
      {"conv_transpose3d", [](In x) { return conv_transpose3d(x[0], x[1], {}, {.stride = 2}); }},
      {"conv_transpose1d reflect",
       [](In x) {
         return conv_transpose1d(x[0], x[1], {},
                                 {.stride = 2, .padding = 2, .output_padding = 1, .padding_mode = Reflect});
       }},
  };
}

std::vector<OpCase> pooling() {
  using enum InterpolateMode;
  return {
      {"max_pool1d", [](In x) { return max_pool1d(x[0], 3, {.stride = 2, .padding = 1, .dilation = 2}); }},
      {"max_pool2d", [](In x) { return max_pool2d(x[0], 2); }},
      {"max_pool2d ceil",
       [](In x) { return max_pool2d(x[0], {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true}); }},
      {"max_pool3d", [](In x) { return max_pool3d(x[0], 2, {.stride = {1, 2, 1}, .padding = {0, 1, 0}}); }},
      {"avg_pool1d", [](In x) { return avg_pool1d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); }},
      {"avg_pool2d",
       [](In x) {
         return avg_pool2d(x[0], {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false});
       }},
      {"avg_pool3d", [](In x) { return avg_pool3d(x[0], 2); }},
      {"adaptive_avg_pool1d", [](In x) { return adaptive_avg_pool1d(x[0], 7); }},
      {"adaptive_avg_pool2d", [](In x) { return adaptive_avg_pool2d(x[0], {3, 2}); }},
      {"adaptive_avg_pool3d", [](In x) { return adaptive_avg_pool3d(x[0], 1); }},
      {"adaptive_max_pool1d", [](In x) { return adaptive_max_pool1d(x[0], 7); }},
      {"adaptive_max_pool2d", [](In x) { return adaptive_max_pool2d(x[0], {3, 4}); }},
      {"adaptive_max_pool3d", [](In x) { return adaptive_max_pool3d(x[0], {1, 2, 2}); }},
      resize("bicubic factor", {.scale_factor = {2.3, 1.1}, .mode = InterpolateMode::Bicubic}),
      resize("bicubic one axis", {.size = {2, 5}, .mode = InterpolateMode::Bicubic}),
      resize("bicubic corners", {.size = {3, 19}, .mode = InterpolateMode::Bicubic, .align_corners = true}),
      resize("nearest factor", {.scale_factor = 2}),
      resize("nearest fraction", {.scale_factor = 1.7}),
      resize("nearest size", {.size = {3, 2, 5}}),
      resize("linear factor", {.scale_factor = 2.3, .mode = Linear}),
      resize("bilinear size", {.size = {5, 3}, .mode = Bilinear}),
      resize("bilinear corners", {.size = {1, 7}, .mode = Bilinear, .align_corners = true}),
      resize("trilinear", {.scale_factor = 2, .mode = Trilinear, .align_corners = true}),
  };
}

std::vector<OpCase> sampling() {
  using enum InterpolateMode;
  std::vector<OpCase> cases{
      {"affine_grid", [](In x) { return affine_grid(x[0], {2, 1, 3, 4}); }},
      {"affine_grid 3d", [](In x) { return affine_grid(x[0], {1, 1, 2, 1, 3}, true); }},
      {"grid_sample 3d", [](In x) { return grid_sample(x[0], x[1]); }},
      {"grid_sample one row", [](In x) { return grid_sample(x[0], x[1], {Bilinear, Reflect, true}); }},
  };
  for (const auto& [mode_name, mode] : {std::pair{"nearest", Nearest}, {"bilinear", Bilinear}, {"bicubic", Bicubic}}) {
    for (const auto& [padding_name, padding] :
         {std::pair{"zeros", Constant}, {"border", Replicate}, {"reflection", Reflect}}) {
      for (const bool corners : {false, true}) {
        const GridSampleOptions options{mode, padding, corners};
        cases.push_back({std::string("grid_sample ") + mode_name + " " + padding_name + (corners ? " corners" : ""),
                         [options](In x) { return grid_sample(x[0], x[1], options); }});
      }
    }
  }
  return cases;
}

std::vector<OpCase> norms() {
  return {
      {"batch_norm", [](In x) { return batch_norm(x[0], {.weight = x[1], .bias = x[2]}); }},
      {"batch_norm features", [](In x) { return batch_norm(x[0], {.eps = 0.1}); }},
      {"batch_norm eval", [](In x) { return batch_norm(x[0], {x[1], x[2], x[3], x[4], false}); }},
      {"batch_norm running", [](In x) { return running_statistics(batch_norm, x, 0.3); }},
      {"instance_norm", [](In x) { return instance_norm(x[0], {.weight = x[1], .bias = x[2]}); }},
      {"instance_norm one sample", [](In x) { return instance_norm(x[0]); }},
      {"instance_norm running", [](In x) { return running_statistics(instance_norm, x, 0.1); }},
      {"group_norm", [](In x) { return group_norm(x[0], 2, {x[1], x[2]}); }},
      {"batch_norm planes", [](In x) { return batch_norm(x[0], {.weight = x[1], .bias = x[2]}); }},
      {"layer_norm", [](In x) { return layer_norm(x[0], {3, 4}, {x[1], x[2]}); }},
  };
}

std::vector<OpCase> losses() {
  using enum Reduction;
  return {
      {"mse_loss", [](In x) { return mse_loss(x[0], x[1]); }},
      {"l1_loss", [](In x) { return l1_loss(x[0], x[1], {Sum}); }},
      {"smooth_l1_loss", [](In x) { return smooth_l1_loss(x[0], x[1], {.reduction = None, .beta = 0.8}); }},
      {"bce", [](In x) { return binary_cross_entropy_with_logits(x[0], x[1], {.weight = x[2], .pos_weight = x[3]}); }},
      {"bce fixed targets", [](In x) { return binary_cross_entropy_with_logits(x[0], x[1], {.pos_weight = x[2]}); }},
      {"cross_entropy smoothing alone",
       [](In x) { return cross_entropy(x[0], x[1], {.ignore_index = 1, .label_smoothing = 0.2}); }},
      {"cross_entropy", [](In x) { return cross_entropy(x[0], x[1]); }},
      {"cross_entropy unbatched", [](In x) { return cross_entropy(x[0], x[1]); }},
      {"cross_entropy spatial", [](In x) { return cross_entropy(x[0], x[1], {.reduction = None}); }},
      {"cross_entropy weights", [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2]}); }},
      {"cross_entropy smoothing",
       [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 1, .label_smoothing = 0.2}); }},
      {"cross_entropy probabilities", [](In x) { return cross_entropy(x[0], x[1]); }},
      {"cross_entropy probabilities weights",
       [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.2}); }},
      {"cross_entropy probabilities unbatched",
       [](In x) { return cross_entropy(x[0], x[1], {.weight = x[2], .reduction = None}); }},
      {"binary_cross_entropy", [](In x) { return binary_cross_entropy(x[0], x[1]); }},
      {"binary_cross_entropy weights",
       [](In x) { return binary_cross_entropy(x[0], x[1], {.weight = x[2], .reduction = None}); }},
      {"kl_div", [](In x) { return kl_div(x[0], x[1], {.reduction = BatchMean}); }},
      {"kl_div log target", [](In x) { return kl_div(x[0], x[1], {.log_target = true}); }},
      {"nll_loss", [](In x) { return nll_loss(x[0], x[1], {.weight = x[2]}); }},
      {"nll_loss spatial", [](In x) { return nll_loss(x[0], x[1], {.reduction = Sum}); }},
  };
}

}  // namespace

std::vector<OpCase> op_table() {
  std::vector<OpCase> table;
  for (const auto family :
       {arithmetic, shaping, selection, padding, activations, convolutions, pooling, sampling, norms, losses}) {
    for (OpCase& entry : family()) table.push_back(std::move(entry));
  }
  return table;
}

}  // namespace test
