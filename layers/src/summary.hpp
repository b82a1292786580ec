#pragma once

#include <array>
#include <hem/nn/module.hpp>

namespace hem::detail {

// Puts a model in eval mode and collects a row for each call on this thread, for as long as it lives.
class Summary {
 public:
  static inline thread_local Summary* active = nullptr;

  explicit Summary(nn::Module& model);
  Summary(const Summary&) = delete;
  Summary& operator=(const Summary&) = delete;
  ~Summary();

  Tensor watch(const nn::Module& layer, const std::function<Tensor()>& forward);
  std::string table() const;

 private:
  using Row = std::array<std::string, 3>;

  void add_row(const nn::Module& module);
  void open_owners(const nn::Module& layer);

  Summary* outer_;
  std::vector<std::pair<nn::Module*, bool>> modes_;  // parents first
  std::vector<const nn::Module*> open_;              // those whose rows the next one goes under
  std::vector<Row> rows_{{"Layer", "Output shape", "Parameters"}};
};

}  // namespace hem::detail
