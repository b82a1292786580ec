#include <atomic>
#include <hem/nn/activation.hpp>
#include <hem/nn/containers.hpp>
#include <hem/nn/convolution.hpp>
#include <hem/nn/normalization.hpp>
#include <hem/nn/padding.hpp>
#include <hem/nn/pooling.hpp>
#include <optional>

#include "autograd/src/node.hpp"
#include "framework/src/backend.hpp"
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

  // A layer of that class that may be merged.
  template <class Layer>
  static Layer* find(nn::Sequential& model, int64_t index) {
    auto* layer = index < model.size() ? dynamic_cast<Layer*>(&model.at(index)) : nullptr;
    return layer != nullptr && !needs_own_call(*layer) ? layer : nullptr;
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

  // A batch norm that will measure the channels of that convolution's result, if its input is a batch.
  static nn::ChannelNorm* measuring_norm_at(nn::Sequential& model, int64_t index, const nn::Conv& conv,
                                            const Tensor& x) {
    auto* norm = find<nn::ChannelNorm>(model, index);
    const bool measures = norm != nullptr && !norm->per_instance_ && norm->is_training();
    return measures && x.defined() && x.dim() == conv.dims_ + 2 ? norm : nullptr;
  }

  // Any padding layer, a convolution, any batch norm in training, and any activation.
  static Step convolution(nn::Sequential& model, int64_t index, const Tensor& x) {
    auto* pad = find<nn::Pad>(model, index);
    int64_t next = index + (pad != nullptr ? 1 : 0);
    auto* conv = find<nn::Conv>(model, next++);
    if (conv == nullptr) return {};
    nn::ChannelNorm* norm = measuring_norm_at(model, next, *conv, x);
    if (norm != nullptr) ++next;
    const Activation* activation =
        norm == nullptr && is_relu_and_pool(model, next) ? nullptr : activation_at(model, next);
    if (activation != nullptr) ++next;
    if (next == index + 1) return {};
    std::optional<PadMap> map;
    if (pad != nullptr) map = as_layer(*pad, [&] { return pad->checked_map(x); });
    ChannelMoments moments;
    const Tensor result = as_layer(*conv, [&] {
      const PadMap* padding = map ? &*map : nullptr;
      return norm != nullptr ? conv->convolve(x, padding, /*activation=*/nullptr, &moments)
                             : conv->convolve(x, padding, activation);
    });
    if (norm == nullptr) return {result, next - index};
    return {as_layer(*norm, [&] { return norm->normalize(result, activation, &moments); }), next - index};
  }

  static Step with_activation(nn::Sequential& model, int64_t index, const Tensor& x) {
    const Activation* activation = activation_at(model, index + 1);
    nn::Layer& first = model.at(index);
    if (activation == nullptr || needs_own_call(first)) return {};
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
    if (!is_relu_and_pool(model, index)) return {};
    return {with_changeable_output(model.at(index)(model.at(index + 1)(x))), 2};
  }

  static Step run(nn::Sequential& model, int64_t index, const Tensor& x) {
    for (const auto rule : {convolution, with_activation, pool_before_relu}) {
      if (Step step = rule(model, index, x); step.layers > 0) return step;
    }
    return {};
  }
};

}  // namespace detail

namespace nn {
namespace {

std::atomic<bool> merging = true;

}  // namespace

void set_layer_merging(bool enabled) { merging = enabled; }
bool is_layer_merging_enabled() { return merging; }

Tensor Sequential::forward(const Tensor& x) {
  require_not_moved_from();
  const bool merges = merging;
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

Tensor Lambda::forward(const Tensor& x) {
  require_not_moved_from();
  return function_(x);
}

std::string Flatten::extra_repr() const { return detail::text("start_dim=", start_dim_, ", end_dim=", end_dim_); }

}  // namespace nn
}  // namespace hem
