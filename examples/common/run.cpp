#include "common/run.hpp"

#include <hem/hem.hpp>
#include <iostream>

#include "common/example.hpp"

namespace example {

using hem::Tensor;

namespace {

const hem::TensorOptions precise{.dtype = hem::DType::Float64};

bool is_table(const Tensor& table, std::int64_t columns) { return table.dim() == 2 && table.size(1) == columns; }

}  // namespace

Run::Run(const std::filesystem::path& out, std::vector<hem::CheckpointPart> parts, const std::string& plan, bool resume,
         int rank)
    : out_(out), resumable_(out, std::move(parts), plan, resume, rank) {
  if (!resume) {
    record_["steps"] = hem::zeros({0, 2}, precise);
    record_["epochs"] = hem::zeros({0, 3}, precise);
    return;
  }
  if (!is_table(record_.at("steps"), 2) || !is_table(record_.at("epochs"), 3))
    throw hem::Error(out.string() + ": the checkpoint's record of the run is damaged");
  std::cout << "resuming after step " << record_.at("steps").size(0) << '\n';
}

void Run::add_step(const Tensor& loss, std::int64_t samples) {
  new_losses_.push_back(loss.detach());
  new_samples_.push_back(samples);
}

void Run::end_epoch(double loss, double accuracy) {
  record_new_steps();
  const auto steps = static_cast<double>(record_.at("steps").size(0));
  record_["epochs"] = hem::cat({record_.at("epochs"), hem::tensor({steps, loss, accuracy}).unsqueeze(0)});
  resumable_.save();
  draw_curves();
}

void Run::stop_if_asked() {
  if (!resumable_.is_asked_to_stop()) return;
  record_new_steps();
  resumable_.stop(record_.at("steps").size(0));
}

void Run::record_new_steps() {
  if (new_losses_.empty()) return;
  const Tensor rows =
      hem::stack({hem::stack(new_losses_).to(hem::Device::cpu()), hem::tensor(new_samples_, precise)}, 1);
  record_["steps"] = hem::cat({record_.at("steps"), rows});
  new_losses_.clear();
  new_samples_.clear();
}

void Run::draw_curves() const {
  hem::MetricLog curves(out_, {.csv = false, .tensorboard = false});
  for (std::int64_t step = 0; const double loss : record_.at("steps").select(1, 0).to_vector<double>())
    curves.add(++step, {{"Loss/training", loss}});
  for (std::int64_t epoch = 0; epoch < record_.at("epochs").size(0); ++epoch) {
    const std::vector<double> row = record_.at("epochs").select(0, epoch).to_vector<double>();
    curves.add(static_cast<std::int64_t>(row[0]), {{"Loss/held out", row[1]}, {"Accuracy/held out", row[2]}});
  }
  curves.flush();
}

void Run::write(const std::string& held_out) const {
  std::string metrics = "epoch,step,train_loss," + held_out + "_loss," + held_out + "_accuracy\n";
  for (std::int64_t epoch = 0, first = 0; epoch < record_.at("epochs").size(0); ++epoch) {
    const std::vector<double> row = record_.at("epochs").select(0, epoch).to_vector<double>();
    const auto last = static_cast<std::int64_t>(row[0]);
    const Tensor steps = record_.at("steps").slice(0, std::exchange(first, last), last);
    const Tensor mean = (steps.select(1, 0) * steps.select(1, 1)).sum() / steps.select(1, 1).sum();
    metrics += std::to_string(epoch + 1) + ',' + std::to_string(last) + ',' + fixed(mean.item<double>(), 6) + ',' +
               fixed(row[1], 6) + ',' + fixed(row[2], 6) + '\n';
  }
  write_file(out_ / "metrics.csv", metrics);
  draw_curves();
}

}  // namespace example
