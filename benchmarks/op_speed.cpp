// hem's side of ops.py, which sends the cases of op_cases.py. Each line on standard input is one measurement:
//   OP BACKWARD FLOAT64 CHANNELS_LAST SECONDS  COUNT ARG...  COUNT (RANK SIZE...)...
// The answer is one line: the median seconds of a call, and the most bytes that tensors held.

#include <algorithm>
#include <chrono>
#include <hem/hem.hpp>
#include <iostream>
#include <map>
#include <numeric>
#include <sstream>

namespace {

using hem::Tensor;
using Numbers = std::vector<int64_t>;
using Call = std::function<Tensor()>;

Numbers read_list(std::istream& in) {
  std::size_t count = 0;
  in >> count;
  Numbers values(count);
  for (int64_t& value : values) in >> value;
  return values;
}

Tensor random_tensor(const Numbers& shape, hem::DType dtype, bool channels_last) {
  Tensor x = hem::randn(shape, {.dtype = dtype});
  if (!channels_last || x.dim() < 4) return x;
  return x.dim() == 4 ? x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2})
                      : x.permute({0, 2, 3, 4, 1}).contiguous().permute({0, 4, 1, 2, 3});
}

Call loader_epoch(const std::string& op, const Numbers& a, const Tensor& x) {
  namespace data = hem::data;
  data::LoaderOptions options{.batch_size = 32, .shuffle = true, .num_workers = a[2]};
  options.transforms = {data::random_crop(a[1], {.padding = op == "jpeg_loader" ? 0 : 4}),
                        data::random_horizontal_flip(), data::to_float(), data::normalize(0.5, 0.25)};
  const auto loader =
      op == "jpeg_loader"
          ? std::make_shared<data::DataLoader>(data::ImageFolder("jpegs", {.image_size = a[0]}), options)
          : std::make_shared<data::DataLoader>((x.abs() * 40).to(hem::DType::UInt8), hem::zeros({x.size(0)}), options);
  return [loader] {
    Tensor last;
    for (const auto& batch : *loader) last = batch.inputs;
    return last;
  };
}

// Empty for an op of another kind.
Call selection_call(const std::string& op, const Numbers& a, const Tensor& x) {
  using namespace hem;
  const auto indices = [&] { return randint(0, x.size(a[0]), x.shape()); };
  const auto product = [](const std::vector<Tensor>& parts) {
    return std::accumulate(parts.begin() + 1, parts.end(), parts[0], std::multiplies());
  };
  if (op == "gather") return [=, y = indices()] { return x.gather(a[0], y); };
  if (op == "scatter") return [=, y = indices()] { return x.scatter(a[0], y, x); };
  if (op == "scatter_add") return [=, y = indices()] { return x.scatter_add(a[0], y, x); };
  if (op == "masked_fill") return [=, mask = x > 0] { return x.masked_fill(mask, 0); };
  if (op == "masked_select") return [=, mask = x > 0] { return x.masked_select(mask); };
  if (op == "nonzero") return [mask = x > 0] { return mask.nonzero(); };
  if (op == "sort") return [=] { return x.sort().values; };
  if (op == "topk") return [=] { return x.topk(a[0]).values; };
  if (op == "embedding") return [=, y = randint(0, x.size(0), a)] { return embedding(y, x); };
  if (op == "chunk") return [=] { return product(x.chunk(3, -1)); };
  if (op == "split") return [=] { return product(x.split(1, 1)); };
  if (op == "unbind") return [=] { return product(x.unbind(1)); };
  if (op == "repeat") return [=] { return x.repeat(a); };
  if (op == "roll") return [=] { return x.roll({a[0], a[0]}, {2, 3}); };
  if (op == "pixel_shuffle") return [=] { return pixel_shuffle(x, a[0]); };
  if (op == "pixel_unshuffle") return [=] { return pixel_unshuffle(x, a[0]); };
  return {};
}

Call make_call(const std::string& op, const Numbers& a, const std::vector<Tensor>& t) {
  using namespace hem;
  const Tensor& x = t[0];
  const auto labels = [&] {
    Shape shape = x.shape();
    shape.erase(1);
    return randint(0, x.size(1), shape);
  };
  if (Call call = selection_call(op, a, x)) return call;
  if (op == "conv") {
    const auto conv = x.dim() == 3 ? conv1d : x.dim() == 4 ? conv2d : conv3d;
    return [=] { return conv(x, t[1], {}, {a[0], a[1], a[2], a[3]}); };
  }
  if (op == "conv_transpose") return [=] { return conv_transpose2d(x, t[1], {}, {a[0], a[1]}); };
  if (op == "matmul") return [=] { return matmul(x, t[1]); };
  if (op == "linear") return [=] { return linear(x, t[1], t[2]); };
  if (op == "attention") return [=] { return scaled_dot_product_attention(x, t[1], t[2]); };
  if (op == "softmax") return [=] { return softmax(x, a[0]); };
  if (op == "log_softmax") return [=] { return log_softmax(x, a[0]); };
  if (op == "layer_norm") return [=] { return layer_norm(x, t[1].shape(), {t[1], t[2]}); };
  if (op == "group_norm") return [=] { return group_norm(x, a[0], {t[1], t[2]}); };
  if (op == "batch_norm") return [=] { return batch_norm(x, {.weight = t[1], .bias = t[2]}); };
  if (op == "instance_norm") return [=] { return instance_norm(x); };
  if (op == "cat") return [=] { return cat(t, a[0]); };
  if (op == "stack") return [=] { return stack(t, a[0]); };
  if (op == "clone") return [=] { return x.clone(); };
  if (op == "permute") return [=] { return x.permute(a).contiguous(); };
  if (op == "flip") return [=] { return x.flip(a); };
  if (op == "sum") return [=] { return x.sum(a); };
  if (op == "mean") return [=] { return x.mean(a); };
  if (op == "var") return [=] { return x.var(a); };
  if (op == "std") return [=] { return x.std(a); };
  if (op == "norm") return [=] { return x.norm(2, a); };
  if (op == "any") return [=, mask = x > 0] { return mask.any(a); };
  if (op == "all") return [=, mask = x > 0] { return mask.all(a); };
  if (op == "cumsum") return [=] { return x.cumsum(a[0]); };
  if (op == "cumprod") return [=] { return x.cumprod(a[0]); };
  if (op == "max") return [=] { return x.max(a); };
  if (op == "argmax") return [=] { return x.argmax(a); };
  if (op == "add") return [=] { return x + t[1]; };
  if (op == "mul") return [=] { return x * t[1]; };
  if (op == "where") return [=] { return where(x > 0, x, t[1]); };
  if (op == "clamp") return [=] { return clamp(x, -1, 1); };
  if (op == "pow") return [=] { return pow(x.abs(), 1.5); };
  if (op == "log") return [=] { return log(x.abs()); };
  if (op == "sqrt") return [=] { return sqrt(x.abs()); };
  if (op == "rsqrt") return [=] { return rsqrt(x.abs()); };
  if (op == "log1p") return [=] { return log1p(x.abs()); };
  if (op == "lerp") return [=] { return lerp(x, t[1], 0.1); };
  if (op == "linspace") return [=] { return linspace(0, 1, x.numel()); };
  if (op == "softplus") return [=] { return softplus(x); };
  if (op == "prelu") return [=] { return prelu(x, t[1]); };
  if (op == "gelu") return [=] { return gelu(x); };
  if (op == "gelu_tanh") return [=] { return gelu(x, GeluApproximation::Tanh); };
  if (op == "elu") return [=] { return elu(x); };
  if (op == "leaky_relu") return [=] { return leaky_relu(x); };
  if (op == "dropout") return [=] { return dropout(x); };
  if (op == "dropout2d") return [=] { return dropout2d(x); };
  if (op == "dropout1d") return [=] { return dropout1d(x); };
  if (op == "dropout3d") return [=] { return dropout3d(x); };
  if (op == "stochastic_depth") return [=] { return stochastic_depth(x, 0.5); };
  if (op == "randn") return [=] { return randn_like(x); };
  if (op == "to_half") return [=] { return x.to(DType::Float16); };
  if (op == "bytes_to_float") return [bytes = x.abs().to(DType::UInt8)] { return bytes / 255; };
  if (op == "max_pool") return [=] { return max_pool2d(x, a[0], {a[1], a[2]}); };
  if (op == "avg_pool") return [=] { return avg_pool2d(x, a[0], {a[1], a[2]}); };
  if (op == "adaptive_avg_pool") return [=] { return adaptive_avg_pool2d(x, a[0]); };
  if (op == "adaptive_max_pool") return [=] { return adaptive_max_pool2d(x, a[0]); };
  if (op == "affine_grid") return [=] { return affine_grid(x, {x.size(0), 1, a[0], a[0]}); };
  if (op == "grid_sample") return [=] { return grid_sample(x, t[1] / 3); };
  if (op == "bicubic") return [=] { return interpolate(x, {.size = a[0], .mode = InterpolateMode::Bicubic}); };
  if (op == "nearest" || op == "bilinear") {
    const auto mode = op == "nearest" ? InterpolateMode::Nearest : InterpolateMode::Bilinear;
    return [=] { return interpolate(x, {.size = a[0], .mode = mode}); };
  }
  if (op == "index_select")
    return [=, picks = randint(0, x.size(a[0]), {a[1]})] { return x.index_select(a[0], picks); };
  if (op == "unstack") {
    return [=] {
      Tensor total = x.select(0, 0);
      for (int64_t i = 1; i < x.size(0); ++i) total = total + x.select(0, i);
      return total;
    };
  }
  if (op == "cross_entropy") return [=, y = labels()] { return cross_entropy(x, y); };
  if (op == "smoothed_cross_entropy")
    return [=, y = labels()] { return cross_entropy(x, y, {.label_smoothing = 0.1}); };
  if (op == "nll_loss") return [=, y = labels()] { return nll_loss(x, y); };
  if (op == "mse_loss") return [=, y = rand_like(x)] { return mse_loss(x, y); };
  if (op == "smooth_l1_loss") return [=, y = rand_like(x)] { return smooth_l1_loss(x, y); };
  if (op == "bce_with_logits") return [=, y = rand_like(x)] { return binary_cross_entropy_with_logits(x, y); };
  if (op == "bce") return [=, y = rand_like(x)] { return binary_cross_entropy(sigmoid(x), y); };
  if (op == "kl_div") return [=, y = rand_like(x)] { return kl_div(x, y, {Reduction::BatchMean}); };
  if (op == "soft_labels") return [=, y = rand_like(x)] { return cross_entropy(x, y); };
  if (op == "adamw" || op == "clip_grad_norm") {
    x.requires_grad_().set_grad(randn_like(x));
    if (op != "adamw") return [=] { return optim::clip_grad_norm_({x}, 1e9); };
    return [x, optimizer = std::make_shared<optim::AdamW>(t)] { return optimizer->step(), x; };
  }
  if (op.ends_with("_loader")) return loader_epoch(op, a, x);
  const std::map<std::string, std::function<Tensor(const Tensor&)>> unary{
      {"relu", relu},           {"silu", silu},    {"tanh", hem::tanh},          {"sigmoid", sigmoid},
      {"hardswish", hardswish}, {"exp", hem::exp}, {"hardsigmoid", hardsigmoid}, {"mish", mish},
      {"sin", hem::sin},        {"cos", hem::cos}, {"atan", hem::atan},          {"floor", hem::floor},
      {"round", hem::round},    {"sign", sign}};
  return [x, function = unary.at(op)] { return function(x); };
}

double median_seconds(const std::function<void()>& work, double budget) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> times;
  double total = 0;
  while (times.size() < 3 || total < budget) {
    const auto start = Clock::now();
    work();
    total += times.emplace_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void answer_each_line() {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream in(line);
    std::string op;
    bool backward = false, float64 = false, channels_last = false;
    double budget = 0;
    in >> op >> backward >> float64 >> channels_last >> budget;
    const Numbers args = read_list(in);
    std::size_t count = 0;
    in >> count;
    std::vector<Tensor> inputs(count);
    for (Tensor& input : inputs) {
      // A convolution's weight stays as a layer makes it.
      const bool turned = channels_last && (&input == inputs.data() || !op.starts_with("conv"));
      input = random_tensor(read_list(in), float64 ? hem::DType::Float64 : hem::DType::Float32, turned)
                  .requires_grad_(backward);
    }
    const Call call = make_call(op, args, inputs);
    const Tensor upstream = backward ? call().detach().clone().normal_() : Tensor();
    const auto work = [&] {
      const Tensor result = call();
      if (backward) hem::grad(result, inputs, {.grad_output = upstream});
    };
    hem::reset_peak_memory_stats();
    const double seconds = median_seconds(work, budget);
    std::cout << seconds << ' ' << hem::memory_stats().peak_bytes << '\n' << std::flush;
  }
}

}  // namespace

int main() {
  try {
    answer_each_line();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
