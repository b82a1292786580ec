#pragma once

#include <cmath>

#include "tests/support/support.hpp"

namespace test {

// fixtures/make_ops.py holds the inputs and PyTorch's side, under the same name.
struct OpCase {
  std::string name;
  std::function<hem::Tensor(const std::vector<hem::Tensor>&)> run;
  bool reads_back = false;  // the result's size depends on values, so the op cannot be captured
};

std::vector<OpCase> op_table();

using Layout = hem::Tensor (*)(const hem::Tensor&);

inline hem::Tensor row_major(const hem::Tensor& x) { return x.detach(); }

// The fixture's side of one case.
struct Expected {
  const hem::StateDict& file;
  std::string name;

  hem::Tensor out() const { return file.at(name + "/out"); }
  // Undefined for an input without one.
  hem::Tensor grad(std::size_t input) const {
    const std::string key = name + "/grad" + std::to_string(input);
    return file.contains(key) ? file.at(key) : hem::Tensor();
  }
  std::vector<hem::Tensor> inputs(hem::DType dtype, Layout layout = row_major) const {
    std::vector<hem::Tensor> result;
    for (std::size_t i = 0; file.contains(name + "/in" + std::to_string(i)); ++i) {
      const hem::Tensor stored = file.at(name + "/in" + std::to_string(i)).to(device());
      const hem::Tensor input = layout(is_floating_point(stored.dtype()) ? stored.to(dtype) : stored);
      result.push_back(input.requires_grad_(grad(i).defined()));
    }
    return result;
  }
};

inline hem::Tensor upstream_for(const hem::Tensor& out) {
  std::vector<double> cosines(out.numel());
  for (std::size_t i = 0; i < cosines.size(); ++i) cosines[i] = std::cos(static_cast<double>(i));
  return values(cosines, out.shape(), out.dtype());
}

}  // namespace test
