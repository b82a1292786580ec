#include <atomic>
#include <hem/nn/activation.hpp>
#include <hem/nn/containers.hpp>
#include <hem/nn/convolution.hpp>
#include <hem/nn/normalization.hpp>
#include <hem/nn/padding.hpp>
#include <hem/nn/pooling.hpp>

#include "framework/src/pad_map.hpp"
#include "layers/src/call.hpp"
#include "layers/src/repr.hpp"

namespace hem {
namespace detail {

// The rules by which Sequential runs two neighbouring layers together. A rule gives an undefined tensor if it does not
// apply. Skipping these layers' `forward` is safe because it is final: no subclass can have put its own code there.
struct Merges {
  static Tensor pad_into_convolution(nn::Layer& first, nn::Layer& second, const Tensor& x) {
    auto* pad = dynamic_cast<nn::Pad*>(&first);
    auto* conv = pad ? dynamic_cast<nn::Conv*>(&second) : nullptr;
    if (conv == nullptr) return {};
    const PadMap map = as_layer(*pad, [&] { return pad->checked_map(x); });
    return as_layer(*conv, [&] { return conv->convolve(x, &map); });
  }

  static Tensor relu_into_norm(nn::Layer& first, nn::Layer& second, const Tensor& x) {
    auto* norm = dynamic_cast<nn::ChannelNorm*>(&first);
    if (norm == nullptr || dynamic_cast<nn::ReLU*>(&second) == nullptr) return {};
    return as_layer(*norm, [&] { return norm->normalize(x, /*then_relu=*/true); });
  }

  // ReLU and max pooling give the same result in either order, and pooling first leaves ReLU fewer elements.
  static Tensor pool_before_relu(nn::Layer& first, nn::Layer& second, const Tensor& x) {
    if (dynamic_cast<nn::ReLU*>(&first) == nullptr || dynamic_cast<nn::MaxPool*>(&second) == nullptr) return {};
    return first(second(x));
  }

  static Tensor run(nn::Layer& first, nn::Layer& second, const Tensor& x) {
    for (const auto rule : {pad_into_convolution, relu_into_norm, pool_before_relu}) {
      if (Tensor result = rule(first, second, x); result.defined()) return result;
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
  for (int64_t index = 0; index < size(); ++index) {
    const Tensor merged =
        merges && index + 1 < size() ? detail::Merges::run(at(index), at(index + 1), value) : Tensor();
    value = merged.defined() ? merged : at(index)(value);
    if (merged.defined()) ++index;
  }
  return value;
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  detail::require(function_ != nullptr, "Lambda: the function is empty");
}

std::string Flatten::extra_repr() const { return detail::text("start_dim=", start_dim_, ", end_dim=", end_dim_); }

}  // namespace nn
}  // namespace hem
