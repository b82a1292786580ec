#include "layers/src/summary.hpp"

#include <algorithm>
#include <hem/nn/containers.hpp>
#include <hem/tape.hpp>
#include <utility>

#include "framework/src/check.hpp"
#include "layers/src/call.hpp"

namespace hem::detail {
namespace {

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

bool is_above(const nn::Module& owner, const nn::Module& layer) { return layer.path().starts_with(owner.path() + '.'); }

}  // namespace

Summary::Summary(nn::Module& model) : outer_(std::exchange(active, this)) {
  for (const auto& [name, module] : model.named_modules()) modes_.emplace_back(module, module->is_training());
  model.eval();
}

Summary::~Summary() {
  for (const auto& [module, training] : modes_) module->train(training);
  active = outer_;
}

void Summary::add_row(const nn::Module& module) {
  rows_.push_back(
      {text(std::string(2 * open_.size(), ' '), module.path(), module.path().empty() ? "" : " ", module.name()), "",
       with_commas(count_parameters(module))});
  open_.push_back(&module);
}

// A plain Module runs through methods of its own, and shows only in the calls of its layers. Its row has no shape.
void Summary::open_owners(const nn::Module& layer) {
  while (!open_.empty() && !is_running(*open_.back()) && !is_above(*open_.back(), layer)) open_.pop_back();
  for (const auto& [module, training] : modes_) {
    const bool is_plain =
        dynamic_cast<LayerBase*>(module) == nullptr && dynamic_cast<nn::ModuleList*>(module) == nullptr;
    if (is_plain && is_above(*module, layer) && std::ranges::count(open_, module) == 0) add_row(*module);
  }
}

Tensor Summary::watch(const nn::Module& layer, const std::function<Tensor()>& forward) {
  open_owners(layer);
  const std::size_t row = rows_.size();
  const std::size_t depth = open_.size();
  add_row(layer);
  Tensor output = forward();
  if (output.defined()) rows_[row][1] = text(output.shape());
  open_.resize(depth);
  return output;
}

std::string Summary::table() const {
  std::array<std::size_t, 3> widths{};
  for (const Row& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size() + 2);
  }
  std::string table;
  for (const Row& row : rows_) {
    const auto gap = [&](std::size_t column) { return std::string(widths[column] - row[column].size(), ' '); };
    table += text(row[0], gap(0), row[1], gap(1), gap(2), row[2], '\n');
  }
  const nn::Module& model = *modes_.front().first;
  return text(table, with_commas(count_parameters(model)), " parameters, ", with_commas(count_parameters(model, true)),
              " trainable\n");
}

std::string summarize(nn::Module& model, const std::function<void()>& call) {
  const NoGrad no_grad;
  Summary summary(model);
  call();
  return summary.table();
}

}  // namespace hem::detail

std::string hem::nn::summary(Layer& model, const Tensor& input) {
  return detail::summarize(model, [&] { model(input); });
}
