#pragma once

#include <hem/hem.hpp>

namespace test {

// fixtures/make_ops.py holds the inputs and PyTorch's side, under the same name.
struct OpCase {
  std::string name;
  std::function<hem::Tensor(const std::vector<hem::Tensor>&)> run;
};

std::vector<OpCase> op_table();

}  // namespace test
