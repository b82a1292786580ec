#pragma once

#include <hem/tensor.hpp>

// Snake's value at each element, and its two partial derivatives there.
struct SnakeTerms {
  hem::Tensor value;
  hem::Tensor by_input;
  hem::Tensor by_frequency;
};

SnakeTerms snake_on_gpu(const hem::Tensor& x, const hem::Tensor& frequency);
