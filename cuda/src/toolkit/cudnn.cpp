// Convolution on cuDNN. Each pass always uses the same algorithm, a deterministic implicit GEMM. None is chosen by
// timing, so every run gives the same bits. Plans are cached by shape.

#include <cudnn.h>

#include <map>
#include <mutex>
#include <type_traits>
#include <vector>

#include "cuda/src/gpu.hpp"
#include "framework/src/array.hpp"
#include "framework/src/check.hpp"

namespace hem {
namespace detail::cuda {
namespace {

constexpr auto forward_algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto input_grad_algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto weight_grad_algorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

void check(cudnnStatus_t status, const char* doing) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN failed while ", doing, ": ", cudnnGetErrorString(status));
}

bool is_supported(cudnnStatus_t status, const char* doing) {
  // These five statuses mean that the installation is at fault, not the convolution, so they are errors.
  const bool is_broken = status >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
                         status <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED && !is_broken) return false;
  check(status, doing);
  return true;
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

cudnnDataType_t data_type(DType dtype) {
  cudnnDataType_t type{};
  with_real_type(dtype, [&]<class T>(T) { type = std::is_same_v<T, float> ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE; });
  return type;
}

Owned<cudnnTensorStruct> channels_last_descriptor(const Shape& shape, cudnnDataType_t type) {
  Shape strides = shape;
  int64_t stride = shape[1];
  for (int64_t axis = shape.rank() - 1; axis > 1; stride *= shape[axis--]) strides[axis] = stride;
  strides[0] = stride;
  strides[1] = 1;
  auto tensor = create_owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensorNdDescriptor(tensor.get(), type, rank_of(shape), ints(shape).data(), ints(strides).data()),
        "describing a tensor");
  return tensor;
}

// The descriptors and the workspace size for one pass of one convolution.
class Plan {
 public:
  explicit Plan(const CudnnConvolution& conv)
      : pass_(conv.pass),
        dtype_(conv.dtype),
        type_(data_type(conv.dtype)),
        input_(channels_last_descriptor(conv.input, type_)),
        output_(channels_last_descriptor(conv.output, type_)) {
    check(cudnnSetFilterNdDescriptor(weight_.get(), type_, CUDNN_TENSOR_NHWC, rank_of(conv.weight),
                                     ints(conv.weight).data()),
          "describing the weights");
    check(cudnnSetConvolutionNdDescriptor(conv_.get(), rank_of(conv.padding), ints(conv.padding).data(),
                                          ints(conv.stride).data(), ints(conv.dilation).data(), CUDNN_CROSS_CORRELATION,
                                          type_),
          "describing a convolution");
    check(cudnnSetConvolutionGroupCount(conv_.get(), static_cast<int>(conv.groups)), "setting the groups");
    // CUDNN_DEFAULT_MATH allows TF32, but no conversion to half precision. CUDNN_FMA_MATH rules out TF32 too.
    check(cudnnSetConvolutionMathType(conv_.get(),
                                      conv.tf32 || type_ != CUDNN_DATA_FLOAT ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
          "setting the precision");
    std::vector<int> expected(conv.output.rank());
    check(cudnnGetConvolutionNdForwardOutputDim(conv_.get(), input_.get(), weight_.get(), rank_of(conv.output),
                                                expected.data()),
          "sizing a convolution");
    require(expected == ints(conv.output), "cuDNN does not come to an output of shape ", conv.output);
  }

  bool is_usable() const { return is_usable_; }

  void size_workspace(cudnnHandle_t handle) {
    const auto query = [&] {
      switch (pass_) {
        case Pass::Forward:
          return cudnnGetConvolutionForwardWorkspaceSize(handle, input_.get(), weight_.get(), conv_.get(),
                                                         output_.get(), forward_algorithm, &workspace_bytes_);
        case Pass::InputGrad:
          return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, weight_.get(), output_.get(), conv_.get(),
                                                              input_.get(), input_grad_algorithm, &workspace_bytes_);
        case Pass::WeightGrad:
          return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, input_.get(), output_.get(), conv_.get(),
                                                                weight_.get(), weight_grad_algorithm,
                                                                &workspace_bytes_);
      }
      unhandled("Pass", pass_);
    };
    is_usable_ = is_supported(query(), "planning a convolution");
  }

  bool run(cudnnHandle_t handle, Device device, void* input, void* weight, void* output) {
    const Storage workspace(static_cast<int64_t>(workspace_bytes_), device);
    const auto launch = [&](auto one, auto zero) {
      switch (pass_) {
        case Pass::Forward:
          return cudnnConvolutionForward(handle, &one, input_.get(), input, weight_.get(), weight, conv_.get(),
                                         forward_algorithm, workspace.data, workspace_bytes_, &zero, output_.get(),
                                         output);
        case Pass::InputGrad:
          return cudnnConvolutionBackwardData(handle, &one, weight_.get(), weight, output_.get(), output, conv_.get(),
                                              input_grad_algorithm, workspace.data, workspace_bytes_, &zero,
                                              input_.get(), input);
        case Pass::WeightGrad:
          return cudnnConvolutionBackwardFilter(handle, &one, input_.get(), input, output_.get(), output, conv_.get(),
                                                weight_grad_algorithm, workspace.data, workspace_bytes_, &zero,
                                                weight_.get(), weight);
      }
      unhandled("Pass", pass_);
    };
    // cuDNN reads its two scaling factors in the type of the arrays.
    with_real_type(dtype_, [&]<class T>(T) { is_usable_ = is_supported(launch(T{1}, T{0}), "convolving"); });
    return is_usable_;
  }

 private:
  Pass pass_;
  DType dtype_;
  cudnnDataType_t type_;
  Owned<cudnnTensorStruct> input_;
  Owned<cudnnTensorStruct> output_;
  Owned<cudnnFilterStruct> weight_ = create_owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionStruct> conv_ =
      create_owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  std::size_t workspace_bytes_ = 0;
  bool is_usable_ = false;
};

std::vector<int64_t> key_of(const CudnnConvolution& conv) {
  std::vector<int64_t> key{static_cast<int64_t>(conv.pass), element_size(conv.dtype), conv.tf32 ? 1 : 0, conv.groups};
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
    gpu.stream();  // a new handle belongs to the GPU that is current
    const std::lock_guard lock(mutex);
    return (spare.contains(index) ? own.insert(spare.extract(index)) : own.emplace(index, CudnnContext()))->second;
  }

  CudnnCall plan(const Gpu& gpu, const CudnnConvolution& conv) {
    constexpr std::size_t max_plans = 4096;
    if (plans_.size() >= max_plans) plans_.clear();
    std::shared_ptr<Plan>& plan = plans_[key_of(conv)];
    if (plan == nullptr) {
      auto fresh = std::make_shared<Plan>(conv);
      fresh->size_workspace(handle_on(gpu));
      plan = std::move(fresh);
    }
    if (!plan->is_usable()) return nullptr;
    return [this, &gpu, plan](void* input, void* weight, void* output) {
      return plan->run(handle_on(gpu), gpu.device(), input, weight, output);
    };
  }

 private:
  cudnnHandle_t handle_on(const Gpu& gpu) {
    check(cudnnSetStream(handle_.get(), gpu.stream()), "taking the stream");
    return handle_.get();
  }

  Owned<cudnnContext> handle_ = create_owned(cudnnCreate, cudnnDestroy);
  std::map<std::vector<int64_t>, std::shared_ptr<Plan>> plans_;
};

}  // namespace

CudnnCall plan_cudnn(const Gpu& gpu, const CudnnConvolution& conv) { return CudnnContext::of(gpu).plan(gpu, conv); }

}  // namespace detail::cuda

bool cuda::has_cudnn() { return true; }

}  // namespace hem
