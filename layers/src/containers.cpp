#include <atomic>
#include <hem/nn/activation.hpp>
#include <hem/nn/containers.hpp>
#include <hem/nn/convolution.hpp>
#include <hem/nn/normalization.hpp>
#include <hem/nn/padding.hpp>
#include <hem/nn/pooling.hpp>
#include <optional>

#include "framework/src/pad_map.hpp"
#include "layers/src/call.hpp"
#include "layers/src/repr.hpp"

namespace hem {
namespace detail {

// The rules by which Sequential runs neighbouring layers together, from the one at `index` on. A rule takes no layers
// if it does not apply. It skips a layer's `forward` only where no subclass can have put its own code there.
struct Merges {
  struct Step {
    Tensor value = {};
    int64_t layers = 0;
  };

  // A layer of that class, whose `forward` is final.
  template <class Layer>
  static Layer* find(nn::Sequential& model, int64_t index) {
    return index < model.size() ? dynamic_cast<Layer*>(&model.at(index)) : nullptr;
  }
  template <class... Classes>
  static bool is_exactly(const nn::Layer& layer) {
    return ((typeid(layer) == typeid(Classes)) || ...);
  }
  static const Activation* activation_at(nn::Sequential& model, int64_t index) {
    const auto* layer = find<FunctionLayer>(model, index);
    return layer != nullptr ? layer->activation_.get() : nullptr;
  }
  static bool is_relu_and_pool(nn::Sequential& model, int64_t index) {
    return find<nn::ReLU>(model, index) != nullptr && find<nn::MaxPool>(model, index + 1) != nullptr;
  }

  // Any padding layer, a convolution, and any activation.
  static Step convolution(nn::Sequential& model, int64_t index, const Tensor& x) {
    auto* pad = find<nn::Pad>(model, index);
    const int64_t layers = pad != nullptr ? 2 : 1;
    auto* conv = find<nn::Conv>(model, index + layers - 1);
    if (conv == nullptr) return {};
    const Activation* activation =
        is_relu_and_pool(model, index + layers) ? nullptr : activation_at(model, index + layers);
    if (pad == nullptr && activation == nullptr) return {};
    std::optional<PadMap> map;
    if (pad != nullptr) map = as_layer(*pad, [&] { return pad->checked_map(x); });
    return {as_layer(*conv, [&] { return conv->convolve(x, map ? &*map : nullptr, activation); }),
            layers + (activation != nullptr ? 1 : 0)};
  }

  static Step with_activation(nn::Sequential& model, int64_t index, const Tensor& x) {
    const Activation* activation = activation_at(model, index + 1);
    if (activation == nullptr) return {};
    nn::Layer& first = model.at(index);
    const auto merged = [&](const auto& body) { return Step{as_layer(first, body), 2}; };
    if (auto* norm = find<nn::ChannelNorm>(model, index)) return merged([&] { return norm->normalize(x, activation); });
    if (is_exactly<nn::GroupNorm>(first))
      return merged([&] { return static_cast<nn::GroupNorm&>(first).normalize(x, activation); });
    if (is_exactly<nn::ConvTranspose1d, nn::ConvTranspose2d, nn::ConvTranspose3d>(first))
      return merged([&] { return static_cast<nn::ConvTranspose&>(first).convolve(x, activation); });
    return {};
  }

  // ReLU and max pooling give the same result in either order, and pooling first leaves ReLU fewer elements.
  static Step pool_before_relu(nn::Sequential& model, int64_t index, const Tensor& x) {
    return is_relu_and_pool(model, index) ? Step{model.at(index)(model.at(index + 1)(x)), 2} : Step{};
  }

  static Step run(nn::Sequential& model, int64_t index, const Tensor& x) {
    for (const auto rule : {convolution, with_activation, pool_before_relu}) {
      if (Step step = rule(model, index, x); step.layers > 0) return step;
    }
    return {};
  }
};

void refuse_child(const nn::Module& parent, const nn::Module& child, const std::type_info& wanted) {
  fail(parent.name(), ": module \"", child.path(), "\" is a ", child.name(), ", not a ", class_name(wanted));
}

}  // namespace detail

namespace nn {
namespace {

std::atomic<bool> merging = true;

}  // namespace

void set_layer_merging(bool enabled) { merging = enabled; }
bool is_layer_merging_enabled() { return merging; }

Tensor Sequential::forward(const Tensor& x) {
  const bool merges = merging && !detail::is_summarizing();
  Tensor value = x;
  for (int64_t index = 0; index < size();) {
    detail::Merges::Step step = merges ? detail::Merges::run(*this, index, value) : detail::Merges::Step{};
    if (step.layers == 0) step = {at(index)(value), 1};
    value = std::move(step.value);
    index += step.layers;
  }
  return value;
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  detail::require(function_ != nullptr, "Lambda: the function is empty");
}

std::string Flatten::extra_repr() const { return detail::text("start_dim=", start_dim_, ", end_dim=", end_dim_); }

}  // namespace nn
}  // namespace hem
