// Weights that are computed from other parameters: weight_norm and spectral_norm.

#include <hem/nn/convolution.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/tape.hpp>

#include "framework/src/check.hpp"

namespace hem {

struct detail::Reparametrization {
  std::string_view wrapper;
  Tensor* stored;            // `weight_v` or `weight_orig`, which has the weight's shape
  Tensor* length = nullptr;  // `weight_g`
  std::function<Tensor(bool training)> compute;
};

namespace nn {

using detail::Reparametrization, detail::require;

namespace {

// The Euclidean norm over `axes`. Over all axes it has rank 0, as PyTorch's `weight_g` has.
Tensor lengths(const Tensor& direction, const std::vector<int64_t>& axes) {
  return sqrt(pow(direction, 2).sum(axes, std::ssize(axes) < direction.dim()));
}

// One row for each index of `dim`.
Tensor as_matrix(const Tensor& weight, int64_t dim) {
  std::vector<int64_t> axes{dim};
  for (int64_t axis = 0; axis < weight.dim(); ++axis) {
    if (axis != dim) axes.push_back(axis);
  }
  return weight.permute(axes).reshape({weight.size(dim), -1});
}

// Moves `u` and `v` towards the matrix's first singular vectors.
void power_iteration(const Tensor& matrix, const Tensor& u, const Tensor& v, int64_t steps, double eps) {
  const NoGrad no_grad;
  const auto unit = [eps](const Tensor& vector) { return vector / clamp(lengths(vector, {0}), eps); };
  for (int64_t step = 0; step < steps; ++step) {
    v.copy_(unit(matmul(u, matrix)));
    u.copy_(unit(matmul(matrix, v)));
  }
}

const Reparametrization& under(std::string_view wrapper, const Reparametrization* found, const Module& layer) {
  if (found == nullptr || found->wrapper != wrapper)
    detail::fail(layer.name(), ": the layer is not under ", wrapper, found == nullptr ? "; use weight()" : "");
  return *found;
}

}  // namespace

Tensor& WeightedLayer::weight() const {
  if (reparametrization_) {
    detail::fail(name(), ": under ", reparametrization_->wrapper, " the weight is computed; use ",
                 reparametrization_->length ? "weight_g(), weight_v()" : "weight_orig()", " or effective_weight()");
  }
  return registered_tensor(weight_);
}

Tensor& WeightedLayer::weight_g() const { return *under("weight_norm", reparametrization_.get(), *this).length; }
Tensor& WeightedLayer::weight_v() const { return *under("weight_norm", reparametrization_.get(), *this).stored; }
Tensor& WeightedLayer::weight_orig() const { return *under("spectral_norm", reparametrization_.get(), *this).stored; }

Tensor WeightedLayer::effective_weight() const {
  return reparametrization_ ? reparametrization_->compute(is_training()) : weight();
}

Shape WeightedLayer::stored_weight_shape() const {
  return (reparametrization_ ? *reparametrization_->stored : weight()).shape();
}

void WeightedLayer::require_plain_weight(const char* wrapper) const {
  if (!reparametrization_) return;
  const std::string_view present = reparametrization_->wrapper;
  detail::fail(wrapper, ": the layer is under ", present == wrapper ? "it" : present, " already");
}

void WeightedLayer::add_weight_norm(int64_t dim) {
  require_plain_weight("weight_norm");
  const Tensor direction = weight().detach().clone();
  if (dim != -1) dim = detail::checked_axis("weight_norm", dim, direction.dim());
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < direction.dim(); ++axis) {
    if (axis != dim) axes.push_back(axis);
  }
  Tensor* g = &register_parameter("weight_g", lengths(direction, axes));
  Tensor* v = &register_parameter("weight_v", direction);
  for (const Tensor* part : {g, v}) part->requires_grad_(weight_->requires_grad());
  *weight_ = {};
  reparametrization_ = std::make_shared<Reparametrization>(
      Reparametrization{"weight_norm", v, g, [=](bool /*training*/) { return *v * (*g / lengths(*v, axes)); }});
}

void WeightedLayer::add_spectral_norm(const SpectralNormOptions& options) {
  require_plain_weight("spectral_norm");
  require(options.n_power_iterations > 0 && options.eps >= 0,
          "spectral_norm: needs n_power_iterations > 0 and eps >= 0, got ", options.n_power_iterations, " and ",
          options.eps);
  const int64_t outputs = dynamic_cast<ConvTranspose*>(this) != nullptr ? 1 : 0;
  const int64_t dim = detail::checked_axis("spectral_norm", options.dim.value_or(outputs), weight().dim());
  const Tensor matrix = as_matrix(weight().detach(), dim);
  const Tensor left = randn({matrix.size(0)}, matrix.options());
  const Tensor right = empty({matrix.size(1)}, matrix.options());
  constexpr int64_t first_steps = 15;  // so that the norm is near the truth before any training
  power_iteration(matrix, left, right, first_steps, options.eps);

  const bool trains = weight().requires_grad();
  Tensor* original = &register_parameter("weight_orig", weight());
  original->requires_grad_(trains);
  Tensor* u = &register_buffer("weight_u", left);
  Tensor* v = &register_buffer("weight_v", right);
  *weight_ = {};
  const auto compute = [=](bool training) {
    const Tensor rows = as_matrix(*original, dim);
    if (training) power_iteration(rows, *u, *v, options.n_power_iterations, options.eps);
    // The tape gets copies, since a second call before the backward pass, as in a GAN, changes the two.
    return *original / matmul(u->clone(), matmul(rows, v->clone()));
  };
  reparametrization_ =
      std::make_shared<Reparametrization>(Reparametrization{"spectral_norm", original, nullptr, compute});
}

}  // namespace nn
}  // namespace hem
