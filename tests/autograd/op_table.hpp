#pragma once

#include <hem/hem.hpp>

namespace test {

// fixtures/make_ops.py holds the inputs and PyTorch's side, under the same name.
struct OpCase {
  std::string name;
  std::function<hem::Tensor(const std::vector<hem::Tensor>&)> run;
  bool reads_back = false;  // the result's size depends on values, so the op cannot be captured
};

std::vector<OpCase> op_table();

}  // namespace test
