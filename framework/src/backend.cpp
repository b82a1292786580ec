#include "framework/src/backend.hpp"

#include "framework/src/check.hpp"

namespace hem::detail {

void refuse_index(const char* op, int64_t index, int64_t count) {
  if (count == 0) fail(op);
  fail(op, ": the label or index ", index, " is out of range; there are ", count, " to choose from, counting from 0");
}

void Backend::mean_class_loss(const Array& mean, const Array& count, const Array& losses, const Array& counted) {
  const Shape one_sum = Shape::filled(losses.rank(), 1);
  reduce(ReduceOp::Sum, mean.reshaped(one_sum), losses);
  reduce(ReduceOp::Sum, count.reshaped(one_sum), counted);
  map(MapOp::Divide, mean.dtype, mean, {mean, count});
}

void Backend::mean_class_loss_backward(const Array& out, const Array& grad, const Array& count, const Array& scores,
                                       const Array& labels, const ClassLoss& loss) {
  const Array share = grad.empty_like();
  map(MapOp::Divide, grad.dtype, share, {grad, count});
  class_loss_backward(out, contiguous(share.expand(labels.shape)), scores, labels, loss);
}

PreparedConvolution Backend::prepare_convolution(FixedWeight& weight, const Convolution& conv, bool transposed) {
  return [=, this, plain = weight.plain](const Array& out, const Array& in, const Epilogue& epilogue) {
    transposed ? convolve_input_grad(out, in, plain, conv, epilogue) : convolve(out, in, plain, conv, epilogue);
  };
}

void assign(const Array& out, const Array& in) {
  const ProfileScope scope("copy", out.shape);
  if (out.dtype == in.dtype) {
    backend(out).copy(out, in.expand(out.shape));
  } else {
    // Floats and halves are rounded from float whatever the source, and float has the fastest kernels.
    const bool through_float = compute_type(out.dtype) == DType::Float32;
    backend(out).map(MapOp::Identity, through_float ? DType::Float32 : compute_type(in.dtype), out, {in});
  }
}

void activate(const Array& values, const Activation& activation) {
  backend(values).map(activation.forward, values.dtype, values,
                      {values, Scalar(activation.parameter), Scalar(activation.upper)});
}

Array pass_back_through_activation(const Array& passed, const Array& grad, const Array& in, const Normalization& norm) {
  if (norm.other_activation() == nullptr) return grad;
  const Activation& activation = *norm.other_activation();
  backend(in).normalize(passed, in, activation.reads_output ? norm : Normalization{norm.mean, norm.scale, norm.shift});
  backend(in).map(activation.backward, in.dtype, passed, {grad, passed, Scalar(activation.parameter)});
  return passed;
}

void fill(const Array& out, Scalar value) {
  backend(out).map(MapOp::Identity, compute_type(value.dtype()), out, {value});
}

void generate(const Array& out, const Sequence& sequence) {
  const ProfileScope scope("generate", out.shape);
  backend(out).generate(out, sequence);
}

void read_back(void* host, const Array& array, DType dtype) {
  note_host_work("reading a value back to the host");
  const Array elements = contiguous(to_dtype(array, dtype));
  backend(elements).download(host, elements.data(), elements.bytes());
}

Array copy_of(const Array& array, const Shape& layout) {
  const ProfileScope scope("copy", array.shape);
  Array result = array.empty_like(array.shape, layout);
  backend(array).copy(result, array);
  return result;
}

Array dense(const Array& array, const Shape& layout) {
  return !array.defined() || array.is_dense(layout) ? array : copy_of(array, layout);
}

Array contiguous(const Array& array) { return dense(array, row_major(array.rank())); }

Array to_dtype(const Array& array, DType dtype) {
  if (array.dtype == dtype) return array;
  Array result = Array::empty(array.shape, dtype, array.device(), array.layout());
  assign(result, array);
  return result;
}

Array to_device(const Array& array, Device device) {
  if (array.device() == device) return array;
  if (array.device().is_cuda() && device.is_cuda()) return to_device(to_device(array, Device::cpu()), device);
  const ProfileScope scope("to(device)", array.shape);
  const Shape layout = array.layout();
  Array result = Array::empty(array.shape, array.dtype, device, layout);
  const Array source = dense(array, layout);
  if (device.is_cpu()) {
    backend(source).download(result.data(), source.data(), source.bytes());
  } else {
    backend(device).upload(result.data(), source.data(), source.bytes());
  }
  return result;
}

}  // namespace hem::detail
