#pragma once

#include <hem/hem.hpp>

namespace example {

/// A CNN for pictures of (C, H, W) or series of (C, L). It halves a sample until that is a few values wide, and carries
/// the data's statistics along.
class Classifier : public hem::nn::Layer {
 public:
  Classifier(const hem::Shape& sample, std::int64_t classes);
  /// A trained backbone without its head, in place of the CNN. Samples are given the size and channels that it takes.
  Classifier(const hem::Shape& sample, std::int64_t classes, hem::nn::Graph backbone);

  /// Takes each channel's mean and spread from this batch.
  void measure(const hem::Tensor& samples);
  /// Gives BatchNorm the statistics of this batch. It is not for a backbone's, which are trained.
  void settle(const hem::Tensor& samples);

  hem::Tensor forward(const hem::Tensor& x) override;

 private:
  hem::Tensor& mean_;
  hem::Tensor& spread_;
  hem::nn::Sequential& layers_ = register_module("layers", hem::nn::Sequential());
};

}  // namespace example
