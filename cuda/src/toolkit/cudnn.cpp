// Convolution on cuDNN. Each pass always uses the same algorithm, a deterministic implicit GEMM. None is chosen by
// timing, so every run gives the same bits. Plans are cached by shape.

#include <cudnn.h>

#include <map>
#include <mutex>
#include <vector>

#include "cuda/src/gpu.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::cuda {
namespace {

constexpr auto forward_algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto input_grad_algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto weight_grad_algorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

// cuDNN will not do this convolution, or none on this GPU. It never leaves this file.
struct Declined {};

// cuDNN words its refusals in three ways. The other statuses are errors: a broken installation, a failed GPU, or a lack
// of memory, which must not decide the algorithm and with it the bits.
bool is_refusal(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    return false;
  const int category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM ||
         category == CUDNN_STATUS_INTERNAL_ERROR;
}

bool is_accepted(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return true;
  if (is_refusal(status)) return false;
  fail("cuDNN failed while ", doing, ": ", cudnnGetErrorString(status),
       "; cuda::set_settings({.cudnn = false}) does without it");
}

void check(cudnnStatus_t status, const char* doing) {
  if (!is_accepted(status, doing)) throw Declined{};
}

template <class Opaque>
using Owned = std::unique_ptr<Opaque, cudnnStatus_t (*)(Opaque*)>;

template <class Opaque>
Owned<Opaque> create_owned(cudnnStatus_t (*create)(Opaque**), cudnnStatus_t (*destroy)(Opaque*)) {
  Opaque* object = nullptr;
  check(create(&object), "starting");
  return {object, destroy};
}

std::vector<int> ints(const Shape& sizes) { return {sizes.begin(), sizes.end()}; }
int rank_of(const Shape& sizes) { return static_cast<int>(sizes.rank()); }

Owned<cudnnTensorStruct> channels_last_descriptor(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = shape[1];
  for (int64_t axis = shape.rank() - 1; axis > 1; stride *= shape[axis--]) strides[axis] = stride;
  strides[0] = stride;
  strides[1] = 1;
  auto tensor = create_owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensorNdDescriptor(tensor.get(), CUDNN_DATA_FLOAT, rank_of(shape), ints(shape).data(),
                                   ints(strides).data()),
        "describing a tensor");
  return tensor;
}

// The descriptors and the workspace size for one pass of one convolution.
class Plan {
 public:
  Plan(cudnnHandle_t handle, const CudnnConvolution& conv)
      : pass_(conv.pass), input_(channels_last_descriptor(conv.input)), output_(channels_last_descriptor(conv.output)) {
    check(cudnnSetFilterNdDescriptor(weight_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, rank_of(conv.weight),
                                     ints(conv.weight).data()),
          "describing the weights");
    check(cudnnSetConvolutionNdDescriptor(conv_.get(), rank_of(conv.padding), ints(conv.padding).data(),
                                          ints(conv.stride).data(), ints(conv.dilation).data(), CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT),
          "describing a convolution");
    check(cudnnSetConvolutionGroupCount(conv_.get(), static_cast<int>(conv.groups)), "setting the groups");
    // CUDNN_DEFAULT_MATH allows TF32, but no conversion to half precision. CUDNN_FMA_MATH rules out TF32 too.
    check(cudnnSetConvolutionMathType(conv_.get(), conv.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
          "setting the precision");
    std::vector<int> expected(conv.output.rank());
    check(cudnnGetConvolutionNdForwardOutputDim(conv_.get(), input_.get(), weight_.get(), rank_of(conv.output),
                                                expected.data()),
          "sizing a convolution");
    if (expected != ints(conv.output)) throw Declined{};
    check(size_workspace(handle), "planning a convolution");
  }

  bool is_usable() const { return is_usable_; }
  int64_t workspace_bytes() const { return static_cast<int64_t>(workspace_bytes_); }

  bool run(cudnnHandle_t handle, float* input, float* weight, float* output, void* workspace) {
    is_usable_ = is_accepted(launch(handle, input, weight, output, workspace), "convolving");
    return is_usable_;
  }

 private:
  cudnnStatus_t size_workspace(cudnnHandle_t handle) {
    switch (pass_) {
      case Pass::Forward:
        return cudnnGetConvolutionForwardWorkspaceSize(handle, input_.get(), weight_.get(), conv_.get(), output_.get(),
                                                       forward_algorithm, &workspace_bytes_);
      case Pass::InputGrad:
        return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, weight_.get(), output_.get(), conv_.get(),
                                                            input_.get(), input_grad_algorithm, &workspace_bytes_);
      case Pass::WeightGrad:
        return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, input_.get(), output_.get(), conv_.get(),
                                                              weight_.get(), weight_grad_algorithm, &workspace_bytes_);
    }
    unhandled("Pass", pass_);
  }

  cudnnStatus_t launch(cudnnHandle_t handle, float* input, float* weight, float* output, void* workspace) const {
    const float one = 1;
    const float zero = 0;
    switch (pass_) {
      case Pass::Forward:
        return cudnnConvolutionForward(handle, &one, input_.get(), input, weight_.get(), weight, conv_.get(),
                                       forward_algorithm, workspace, workspace_bytes_, &zero, output_.get(), output);
      case Pass::InputGrad:
        return cudnnConvolutionBackwardData(handle, &one, weight_.get(), weight, output_.get(), output, conv_.get(),
                                            input_grad_algorithm, workspace, workspace_bytes_, &zero, input_.get(),
                                            input);
      case Pass::WeightGrad:
        return cudnnConvolutionBackwardFilter(handle, &one, input_.get(), input, output_.get(), output, conv_.get(),
                                              weight_grad_algorithm, workspace, workspace_bytes_, &zero, weight_.get(),
                                              weight);
    }
    unhandled("Pass", pass_);
  }

  Pass pass_;
  Owned<cudnnTensorStruct> input_;
  Owned<cudnnTensorStruct> output_;
  Owned<cudnnFilterStruct> weight_ = create_owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionStruct> conv_ =
      create_owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  std::size_t workspace_bytes_ = 0;
  bool is_usable_ = true;
};

std::vector<int64_t> key_of(const CudnnConvolution& conv) {
  std::vector<int64_t> key{static_cast<int64_t>(conv.pass), conv.tf32 ? 1 : 0, conv.groups};
  for (const Shape* sizes : {&conv.input, &conv.weight, &conv.padding, &conv.stride, &conv.dilation})
    key.insert(key.end(), sizes->begin(), sizes->end());
  return key;
}

// A cuDNN handle and its plans. Each thread has its own for each GPU, because a handle's internal streams become part
// of any graph that its thread captures. When a thread exits, its contexts are kept for later threads: creating a
// handle is slow, and destroying one would wait for all streams.
class CudnnContext {
 public:
  static CudnnContext& of(const Gpu& gpu) {
    using Contexts = std::multimap<int, CudnnContext>;
    static auto& spare = *new Contexts;
    static auto& mutex = *new std::mutex;
    static thread_local struct ThreadContexts : Contexts {
      ~ThreadContexts() {
        const std::lock_guard lock(mutex);
        spare.merge(*this);
      }
    } own;
    const int index = gpu.device().index();
    if (const auto found = own.find(index); found != own.end()) return found->second;
    const std::lock_guard lock(mutex);
    return (spare.contains(index) ? own.insert(spare.extract(index)) : own.emplace(index, CudnnContext()))->second;
  }

  std::optional<CudnnPlan> plan(const Gpu& gpu, const CudnnConvolution& conv) {
    constexpr std::size_t max_plans = 4096;
    if (plans_.size() >= max_plans) plans_.clear();
    std::vector<int64_t> key = key_of(conv);
    auto found = plans_.find(key);
    if (found == plans_.end()) found = plans_.emplace(std::move(key), plan_unless_declined(gpu, conv)).first;
    const std::shared_ptr<Plan>& plan = found->second;
    if (plan == nullptr || !plan->is_usable()) return std::nullopt;
    return CudnnPlan{.workspace_bytes = plan->workspace_bytes(),
                     .run = [this, &gpu, plan](float* input, float* weight, float* output, void* workspace) {
                       const CurrentGpu current(gpu.device());
                       return is_accepted(cudnnSetStream(handle_.get(), gpu.stream()), "taking the stream") &&
                              plan->run(handle_.get(), input, weight, output, workspace);
                     }};
  }

 private:
  std::shared_ptr<Plan> plan_unless_declined(const Gpu& gpu, const CudnnConvolution& conv) try {
    const CurrentGpu current(gpu.device());
    if (handle_ == nullptr) handle_ = create_owned(cudnnCreate, cudnnDestroy);
    check(cudnnSetStream(handle_.get(), gpu.stream()), "taking the stream");
    return std::make_shared<Plan>(handle_.get(), conv);
  } catch (const Declined&) {
    return nullptr;
  }

  Owned<cudnnContext> handle_{nullptr, cudnnDestroy};
  std::map<std::vector<int64_t>, std::shared_ptr<Plan>> plans_;
};

}  // namespace

bool is_cudnn_linked() { return true; }

std::optional<CudnnPlan> plan_cudnn(const Gpu& gpu, const CudnnConvolution& conv) {
  return CudnnContext::of(gpu).plan(gpu, conv);
}

}  // namespace hem::detail::cuda
