#include "graph/src/rehearsal.hpp"

#include <algorithm>
#include <array>

#include "framework/src/allocator.hpp"
#include "framework/src/check.hpp"
#include "framework/src/kernels/grid_sampling.hpp"

namespace hem::detail::graph {
namespace {

Backend& real_backend(Device device) {
  const Installed<Backend> hidden(nullptr);
  return backend(device);
}

// A back end's operands refer to their arrays, so a kept call needs copies.
class KeptOperands {
 public:
  explicit KeptOperands(std::initializer_list<Operand> operands) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = operands.begin()[i];
      kept_[i] = {operand.array != nullptr ? *operand.array : Array(), operand.number};
    }
  }
  Operand operator[](std::size_t i) const {
    return kept_[i].array.defined() ? Operand(kept_[i].array) : kept_[i].number;
  }

 private:
  struct Kept {
    Array array;
    Scalar number = 0;
  };
  std::array<Kept, max_operands> kept_;
};

}  // namespace

class Rehearsal::Memory final : public MemoryObserver {
 public:
  explicit Memory(const Stage* stage) : stage_(stage) {}

  void* allocate(int64_t bytes, Device /*device*/) override {
    lifetimes->push_back({bytes});
    is_awaited_ = true;
    if (stage_ != nullptr) return stage_->arena.storage->data + stage_->offsets.at(lifetimes->size() - 1);
    // Ops compare addresses, so these must differ, although nothing reads them.
    const std::uintptr_t address = std::exchange(next_address_, next_address_ + bytes / 64 * 64 + 64);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  // Only for memory from before the rehearsal: its own is external.
  void deallocate(void* block, int64_t bytes, Device device) override {
    real_backend(device).allocator().deallocate(block, bytes);
  }

  void on_storage(const std::shared_ptr<Storage>& storage) override {
    if (!std::exchange(is_awaited_, false)) return;
    storage->external = std::make_unique<ExternalBuffer>();
    if (stage_ != nullptr) {
      storage->external->deleter = [kept_alive = stage_->arena](void*) {};
    } else {
      storage->external->deleter = [all = lifetimes, own = lifetimes->size() - 1](void*) {
        (*all)[own].end = all->size();
      };
    }
  }

  std::shared_ptr<std::vector<Lifetime>> lifetimes = std::make_shared<std::vector<Lifetime>>();

 private:
  const Stage* stage_;
  bool is_awaited_ = false;  // the next storage to be reported is the one that has just been given memory
  std::uintptr_t next_address_ = std::uintptr_t{1} << 62;
};

class Rehearsal::Notes final : public Backend {
  using A = const Array&;

 public:
  explicit Notes(const Stage* stage) : stage_(stage), real_(real_backend(stage ? stage->arena.device() : Device())) {}

  std::string describe() override { return real_.describe(); }
  Allocator& allocator() override { return real_.allocator(); }
  void synchronize() override {}
  void wait() noexcept override {}
  void upload(void* /*target*/, const void* /*host*/, int64_t /*bytes*/) override {
    if (stage_ != nullptr) refuse();
  }
  void download(void* /*host*/, const void* /*source*/, int64_t /*bytes*/) override { refuse(); }

  void copy(A out, A in) override { keep(&Backend::copy, out, in); }
  void map(MapOp op, DType compute, A out, std::initializer_list<Operand> inputs) override {
    keep([=, &real = real_, in = KeptOperands(inputs)] { real.map(op, compute, out, {in[0], in[1], in[2], in[3]}); });
  }
  void map_sum(MapOp op, DType compute, A out, const Shape& shape, const Shape& layout,
               std::initializer_list<Operand> inputs) override {
    keep([=, &real = real_, in = KeptOperands(inputs)] {
      real.map_sum(op, compute, out, shape, layout, {in[0], in[1], in[2], in[3]});
    });
  }
  void generate(A out, const Sequence& sequence) override { keep(&Backend::generate, out, sequence); }
  void reduce(ReduceOp op, A out, A in) override { keep(&Backend::reduce, op, out, in); }
  void index_select(A out, A in, int64_t axis, A indices, const char* op) override {
    keep(&Backend::index_select, out, in, axis, indices, op);
  }
  void gather(A out, A in, int64_t axis, A indices, const char* op) override {
    keep(&Backend::gather, out, in, axis, indices, op);
  }
  void scatter(A out, A in, int64_t axis, A indices, bool adds, const char* op) override {
    keep(&Backend::scatter, out, in, axis, indices, adds, op);
  }
  void refuse_unless(A holds, const char* message) override { keep(&Backend::refuse_unless, holds, message); }
  void argsort(A out, A in, bool descending) override { keep(&Backend::argsort, out, in, descending); }
  void scan(A out, A factors, A terms, AxisSplit axes, bool reverse) override {
    keep(&Backend::scan, out, factors, terms, axes, reverse);
  }
  void grid_sample(A out, A in, A grid, const GridSampling& sampling) override {
    keep(&Backend::grid_sample, out, in, grid, sampling);
  }
  void matmul(A out, A a, A b) override { keep(&Backend::matmul, out, a, b); }
  void pad(A out, A in, const Shape& layout, const PadMap& map) override { keep(&Backend::pad, out, in, layout, map); }
  void resample(A out, A in, const Shape& layout, std::span<const Resampling> maps, bool adjoint) override {
    keep(&Backend::resample, out, in, layout, std::vector(maps.begin(), maps.end()), adjoint);
  }
  void convolve(A out, A in, A weight, const Convolution& conv, const Epilogue& epilogue) override {
    keep_convolution(out, in, weight, conv, epilogue, /*transposed=*/false);
  }
  void convolve_input_grad(A out, A grad, A weight, const Convolution& conv, const Epilogue& epilogue) override {
    keep_convolution(out, grad, weight, conv, epilogue, /*transposed=*/true);
  }
  void max_pool(A out, A argmax, A in, const Window& window) override {
    keep(&Backend::max_pool, out, argmax, in, window);
  }
  void norm_forward(A out, A in, const Normalization& norm, const NormMoments& moments,
                    const NormCoefficientsKernel& tasks) override {
    keep(&Backend::norm_forward, out, in, norm, moments, tasks);
  }
  void layer_norm(A out, A in, const LayerNorm& norm) override { keep(&Backend::layer_norm, out, in, norm); }
  void softmax(A out, A in, int64_t axis, bool log) override { keep(&Backend::softmax, out, in, axis, log); }
  void class_loss(A losses, A counted, A scores, A labels, const ClassLoss& loss) override {
    keep(&Backend::class_loss, losses, counted, scores, labels, loss);
  }

  // No forward pass of a fixed shape calls the rest.
  void nonzero(A, A) override { refuse(); }
  void index_add(A, A, int64_t, A) override { refuse(); }
  void grid_sample_input_grad(A, A, A, const GridSampling&) override { refuse(); }
  void grid_sample_grid_grad(A, A, A, A, const GridSampling&) override { refuse(); }
  void fold(A, A, const Shape&, const PadMap&) override { refuse(); }
  void convolve_weight_grad(A, A, A, const Convolution&) override { refuse(); }
  void max_pool_backward(A, A, A, const Window&) override { refuse(); }
  void max_pool_gather(A, A, A, const Window&) override { refuse(); }
  void normalize(A, A, const Normalization&) override { refuse(); }
  void norm_backward(A, A, A, const Normalization&, const NormGradientTerms&, const NormGradientsKernel&) override {
    refuse();
  }
  void layer_norm_backward(A, A, A, A, const LayerNorm&) override { refuse(); }
  void softmax_backward(A, A, A, int64_t, bool) override { refuse(); }
  void class_loss_backward(A, A, A, A, const ClassLoss&) override { refuse(); }
  void update(std::span<const ParameterUpdate>, const UpdateRule&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail("this op cannot be planned ahead, since it needs the values of a tensor"); }

  template <class Step>
  void keep(const Step& step) {
    if (stage_ != nullptr) stage_->steps.emplace_back(step);
  }

  template <class Method, class... Arguments>
  void keep(Method Backend::* method, const Arguments&... arguments) {
    keep([=, &real = real_] { (real.*method)(arguments...); });
  }

  void keep_convolution(A out, A in, A weight, const Convolution& conv, const Epilogue& epilogue, bool transposed) {
    if (stage_ == nullptr) return;
    if (weight.storage->external)  // the model computes it
      return keep(transposed ? &Backend::convolve_input_grad : &Backend::convolve, out, in, weight, conv, epilogue);
    const Installed<Backend> real_calls(nullptr);
    const Installed<StepObserver> real_memory(nullptr);
    FixedWeight& fixed =
        stage_->weights.try_emplace({weight.data(), {weight.shape.begin(), weight.shape.end()}}, FixedWeight{weight})
            .first->second;
    keep([=, run = real_.prepare_convolution(fixed, conv, transposed)] { run(out, in, epilogue); });
  }

  const Stage* stage_;
  Backend& real_;
};

Rehearsal::Rehearsal(const Stage* stage)
    : memory_(std::make_unique<Memory>(stage)),
      notes_(std::make_unique<Notes>(stage)),
      observer_(memory_.get()),
      backend_(notes_.get()) {}

Rehearsal::~Rehearsal() = default;

const std::vector<Lifetime>& Rehearsal::lifetimes() const { return *memory_->lifetimes; }

}  // namespace hem::detail::graph
