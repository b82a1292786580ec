// Calling a layer, and the summary of a model's calls.

#include "layers/src/call.hpp"

#include <algorithm>
#include <array>
#include <hem/tape.hpp>
#include <utility>

#include "framework/src/check.hpp"

namespace hem {
namespace {

using Row = std::array<std::string, 3>;

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(digits.begin() + at, ',');
  return digits;
}

int64_t count_parameters(const nn::Module& module, bool only_trainable = false) {
  int64_t count = 0;
  for (const Tensor& parameter : module.parameters())
    count += !only_trainable || parameter.requires_grad() ? parameter.numel() : 0;
  return count;
}

// Puts a model in eval mode and collects a row for each call, for as long as it lives.
class SummaryRows {
 public:
  static inline thread_local SummaryRows* active = nullptr;

  explicit SummaryRows(nn::Module& model) : outer_(std::exchange(active, this)) {
    for (const auto& [name, module] : model.named_modules()) modes_.emplace_back(module, module->is_training());
    model.eval();
  }
  SummaryRows(const SummaryRows&) = delete;
  SummaryRows& operator=(const SummaryRows&) = delete;
  ~SummaryRows() {
    for (const auto& [module, training] : modes_) module->train(training);
    active = outer_;
  }

  Tensor call(nn::Layer& layer, const Tensor& x) {
    const std::size_t row = rows.size();
    rows.push_back({std::string(2 * depth_++, ' ') + layer.path() + (layer.path().empty() ? "" : " ") + layer.name(),
                    "", with_commas(count_parameters(layer))});
    Tensor result = layer.forward(x);
    rows[row][1] = detail::text(result.shape());
    --depth_;
    return result;
  }

  std::vector<Row> rows{{"Layer", "Output shape", "Parameters"}};

 private:
  SummaryRows* outer_;
  std::vector<std::pair<nn::Module*, bool>> modes_;  // parents first
  std::size_t depth_ = 0;
};

}  // namespace

detail::LayerError::LayerError(const nn::Module& layer, const Error& cause)
    : Error(layer.path().empty() ? text(layer.name(), ": ", cause.what())
                                 : text("layer \"", layer.path(), "\" (", layer.name(), "): ", cause.what())) {}

bool detail::is_summarizing() { return SummaryRows::active != nullptr; }

Tensor nn::Layer::operator()(const Tensor& x) {
  return detail::as_layer(*this,
                          [&] { return SummaryRows::active ? SummaryRows::active->call(*this, x) : forward(x); });
}

std::string nn::summary(Layer& model, const Tensor& input) {
  const NoGrad no_grad;
  SummaryRows calls(model);
  model(input);
  std::array<std::size_t, 3> widths{};
  for (const Row& row : calls.rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size() + 2);
  }
  std::string table;
  for (const Row& row : calls.rows) {
    const auto gap = [&](std::size_t column) { return std::string(widths[column] - row[column].size(), ' '); };
    table += detail::text(row[0], gap(0), row[1], gap(1), gap(2), row[2], '\n');
  }
  return detail::text(table, with_commas(count_parameters(model)), " parameters, ",
                      with_commas(count_parameters(model, true)), " trainable\n");
}

}  // namespace hem
