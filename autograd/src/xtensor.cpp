// The parts of hem that use xtensor.

#include <hem/xtensor.hpp>
#include <locale>
#include <sstream>

#include "autograd/src/op.hpp"

namespace hem {

detail::HostSpan detail::host_span(const Tensor& tensor, DType dtype) {
  const Array& array = array_of(tensor);
  require(array.device().is_cpu(), "as_xtensor: the tensor is on ", array.device(), "; call to(Device::cpu()) first");
  require(array.dtype == dtype, "as_xtensor: asked for ", dtype, ", but the tensor is ", array.dtype);
  int64_t length = 1;
  for (int64_t axis = 0; axis < array.rank(); ++axis) length += (array.shape[axis] - 1) * array.strides[axis];
  return {array.data(), static_cast<std::size_t>(array.numel() == 0 ? 0 : length), array.storage};
}

namespace {

template <class T>
std::string values_of(const Tensor& tensor) {
  const Shape shape = tensor.shape();
  const Tensor host = tensor.detach().to(dtype_of<T>()).to(Device::cpu()).contiguous();
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << xt::adapt(host.data<T>(), host.numel(), xt::no_ownership(),
                   std::vector<std::size_t>(shape.begin(), shape.end()));
  return out.str();
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  if (!tensor.defined()) return stream << "tensor(undefined)";
  const DType dtype = tensor.dtype();
  const std::string values = tensor.numel() == 0        ? "{}"
                             : is_floating_point(dtype) ? values_of<double>(tensor)
                             : dtype == DType::Bool     ? values_of<bool>(tensor)
                                                        : values_of<int64_t>(tensor);
  stream << "tensor(";
  for (const char letter : values) stream << letter << (letter == '\n' ? "       " : "");
  stream << ", shape=" << tensor.shape();
  if (dtype != DType::Float32) stream << ", dtype=" << dtype;
  if (!tensor.device().is_cpu()) stream << ", device=" << tensor.device();
  return stream << (tensor.requires_grad() ? ", requires_grad=true)" : ")");
}

}  // namespace hem
