#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <hem/cpu.hpp>
#include <hem/parallel.hpp>
#include <sstream>

#include "autograd/src/op.hpp"
#include "framework/src/cpu_quota.hpp"
#include "training/src/job.hpp"
#include "training/src/parallel/communicator.hpp"

namespace hem {

using namespace detail;

namespace {

std::atomic<bool> in_use = false;

// The elements in row-major order.
std::string bytes_of(const Tensor& tensor) {
  const Array rows = contiguous(to_device(array_of(tensor), Device::cpu()));
  return {rows.data<char>(), static_cast<std::size_t>(rows.bytes())};
}

// Throws on every rank unless all are in the same call with the same model, since MPI would hang or mix tensors up.
void require_same_call(Communicator& ranks, const char* call, const nn::Module& model) {
  std::ostringstream lines;
  lines << "a call of " << call << '\n';
  for (const nn::NamedTensors& tensors : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& [name, tensor] : tensors) {
      lines << name << ", " << tensor.dtype() << ' ' << tensor.shape();
      if (const Array& array = array_of(tensor); !array.is_contiguous()) lines << " in axis order " << array.layout();
      lines << '\n';
    }
    lines << "no more tensors\n";
  }
  const auto topics = ranks.roll_call(static_cast<std::uint32_t>(std::hash<std::string>()(lines.str())));
  const auto odd = std::ranges::find_if(topics, [&](std::uint32_t topic) { return topic != topics.front(); });
  if (odd == topics.end()) return;

  const int other = static_cast<int>(odd - topics.begin());
  std::istringstream first_lines(ranks.broadcast(lines.str(), 0));
  std::istringstream other_lines(ranks.broadcast(lines.str(), other));
  std::string first_line;
  std::string other_line;
  while (first_line == other_line && std::getline(first_lines, first_line)) std::getline(other_lines, other_line);
  fail("DataParallel: all ranks need the same model and the same calls, but rank 0 has ", first_line, " where rank ",
       other, " has ", other_line);
}

void copy_from_first_rank(Communicator& ranks, const std::vector<Tensor>& tensors) {
  if (tensors.empty()) return;
  std::string bytes;
  if (ranks.rank == 0) {
    for (const Tensor& tensor : tensors) bytes += bytes_of(tensor);
  }
  bytes = ranks.broadcast(std::move(bytes), 0);
  if (ranks.rank == 0) return;
  const char* next = bytes.data();
  for (const Tensor& tensor : tensors) {
    const Array rows = Array::empty(tensor.shape(), tensor.dtype(), Device::cpu());
    std::copy_n(next, rows.bytes(), rows.data<char>());
    next += rows.bytes();
    tensor.copy_(wrap(rows));
  }
}

// A tensor that is replaced by its mean over the ranks.
struct Averaged {
  Tensor tensor;
  Shape layout;  // the model's, which is the same on all ranks and makes packing a plain copy
};

// One all-reduce of all the tensors, end to end on the host.
void average(Communicator& ranks, const std::vector<Averaged>& parts, double weight) {
  int64_t count = 0;
  DType dtype = DType::Float32;
  for (const Averaged& part : parts) {
    count += part.tensor.numel();
    if (part.tensor.dtype() == DType::Float64) dtype = DType::Float64;
  }
  const Tensor flat = empty({count}, {.dtype = dtype});
  const auto for_each_part = [&](const auto& copy) {
    int64_t first = 0;
    for (const Averaged& part : parts) {
      const Tensor own = part.tensor.permute(part.layout);
      copy(own, flat.slice(0, first, first + own.numel()).reshape(own.shape()));
      first += own.numel();
    }
  };
  if (weight == 0) {
    flat.zero_();  // a mean over no samples is NaN, and so would its product with 0 be
  } else {
    for_each_part([](const Tensor& own, const Tensor& place) { place.copy_(own); });
    flat.mul_(weight);
  }
  ranks.sum(array_of(flat));
  for_each_part([](const Tensor& own, const Tensor& place) { own.copy_(place); });
}

void share_cpus(const Communicator& ranks) {
  if (ranks.local_size == 1 || std::getenv("OMP_NUM_THREADS") != nullptr) return;
  const int quota_share = std::max(cpu_quota().value_or(INT_MAX) / ranks.local_size, 1);
  set_num_threads(std::min({get_num_threads(), ranks.cpu_share, quota_share}));
}

// Loaders draw their seeds from it, and must shuffle alike.
void share_default_generator(Communicator& ranks) {
  const Words first = ranks.gather({default_generator().seed(), default_generator().offset()}).front();
  default_generator() = Generator(first[0], first[1]);
}

// What each rank tells the others in a step. A word for each parameter and each buffer follows.
enum Report : std::uint8_t { Samples, Loss, Signal, FirstTensor };

}  // namespace

DataParallel::DataParallel() {
  require(!in_use.exchange(true), "DataParallel: another one is alive; share it");
  try {
    ranks_ = connect_ranks();
    if (!ranks_) return;
    share_default_generator(*ranks_);
    share_cpus(*ranks_);
  } catch (...) {
    in_use = false;
    throw;
  }
  job.rank = rank();
  job.agreed_signal = 0;
  job.has_several_ranks = true;
}

DataParallel::DataParallel(nn::Module& model) : DataParallel() { broadcast(model); }

DataParallel::~DataParallel() {
  ranks_.reset();
  job.has_several_ranks = false;
  job.rank = 0;
  in_use = false;
}

int DataParallel::rank() const { return ranks_ ? ranks_->rank : 0; }
int DataParallel::world_size() const { return ranks_ ? ranks_->size : 1; }
int DataParallel::local_rank() const { return ranks_ ? ranks_->local_rank : 0; }

Device DataParallel::gpu() const { return Device::cuda(local_rank() % std::max(cuda_device_count(), 1)); }

void DataParallel::broadcast(nn::Module& model) {
  if (!ranks_) return;
  const NoGrad no_grad;
  require_same_call(*ranks_, "broadcast", model);
  std::vector<Tensor> tensors = model.parameters();
  for (const auto& [name, buffer] : model.named_buffers()) tensors.push_back(buffer);
  copy_from_first_rank(*ranks_, tensors);
}

BatchLoss DataParallel::average_gradients(nn::Module& model, const Tensor& loss, int64_t samples) {
  require(loss.numel() == 1 && is_floating_point(loss.dtype()),
          "average_gradients: needs a floating-point loss with one element, got ", loss.dtype(), " ", loss.shape());
  require(samples >= 0 && samples <= INT_MAX, "average_gradients: the number of samples must be from 0 to ", INT_MAX,
          ", got ", samples);
  constexpr const char* no_samples = "average_gradients: no rank has a sample";
  if (!ranks_) {
    require(samples > 0, no_samples);
    return {loss.detach(), samples};
  }

  const NoGrad no_grad;
  const std::vector<Tensor> parameters = model.parameters();
  const nn::NamedTensors buffers = model.named_buffers();
  Words own(FirstTensor);
  own[Samples] = samples;
  own[Loss] = std::bit_cast<std::uint64_t>(samples > 0 ? loss.item<double>() : 0.0);
  own[Signal] = job.own_signal;
  for (const Tensor& parameter : parameters) own.push_back(samples > 0 && parameter.grad().defined() ? 1 : 0);
  for (const auto& [name, buffer] : buffers) own.push_back(std::hash<std::string>()(bytes_of(buffer)));
  require_same_call(*ranks_, "average_gradients", model);
  const std::vector<Words> reports = ranks_->gather(own);

  int64_t total = 0;
  double loss_sum = 0;
  for (const Words& report : reports) {
    total += static_cast<int64_t>(report[Samples]);
    loss_sum += std::bit_cast<double>(report[Loss]) * static_cast<double>(report[Samples]);
    if (report[Signal] != 0) job.agreed_signal = static_cast<int>(report[Signal]);
  }
  require(total > 0, no_samples);

  std::size_t word = FirstTensor;
  const auto any_differs_from = [&](std::uint64_t value) {
    return std::ranges::any_of(reports, [&](const Words& report) { return report[word] != value; });
  };
  std::vector<Averaged> averaged;
  for (const Tensor& parameter : parameters) {
    if (any_differs_from(0)) {
      if (!parameter.grad().defined()) parameter.set_grad(zeros_like(parameter));
      averaged.push_back({parameter.grad(), array_of(parameter).layout()});
    } else {
      parameter.set_grad({});  // as in one process, so that the optimizer passes over it
    }
    ++word;
  }
  std::vector<Tensor> copied;
  for (const auto& [name, buffer] : buffers) {
    // A buffer that is the same everywhere stays out, or rounding would wear a constant away.
    if (any_differs_from(own[word])) {
      if (is_floating_point(buffer.dtype())) {
        averaged.push_back({buffer, array_of(buffer).layout()});
      } else {
        copied.push_back(buffer);
      }
    }
    ++word;
  }
  average(*ranks_, averaged, static_cast<double>(samples) / static_cast<double>(total));
  copy_from_first_rank(*ranks_, copied);
  return {full(loss.shape(), loss_sum / static_cast<double>(total), loss.options()), total};
}

}  // namespace hem
