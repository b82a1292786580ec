// A dtype or an op that a dispatch has no case for is an error, and never runs as some other case.

#include "autograd/src/tensor_impl.hpp"
#include "framework/src/backend.hpp"
#include "tests/support/support.hpp"

using namespace hem;
using detail::array_of;
using detail::MapOp;
using test::holds;
using test::values;

namespace {

// No enumerator has this value.
template <class Enum>
constexpr Enum unknown = static_cast<Enum>(99);

}  // namespace

TEST_CASE("a kernel for floats refuses every other dtype, and writes nothing", "[device]") {
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int32, DType::Int64, DType::Float16, DType::BFloat16}) {
    CAPTURE(dtype);
    const Tensor x = values({1}, {1, 1, 1}, dtype);
    const Tensor out = zeros_like(x);
    detail::Backend& backend = detail::backend(test::device());
    CHECK_REFUSES(backend.matmul(array_of(out), array_of(x), array_of(x)), "float32 or float64", test::printed(dtype));
    const std::vector<detail::Resampling> maps(1);
    CHECK_REFUSES(backend.resample(array_of(out), array_of(x), detail::row_major(3), maps, false),
                  "float32 or float64");
    if (dtype != DType::Int64)
      CHECK_REFUSES(backend.map(MapOp::Identity, dtype, array_of(out), {array_of(x)}), "int64");
    CHECK(holds(out, {0}));
  }
}

TEST_CASE("an op with no formula is refused, and writes nothing", "[device]") {
  detail::Backend& backend = detail::backend(test::device());
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
    CAPTURE(dtype);
    const Tensor x = values({6}, {1}, dtype);
    const Tensor out = zeros_like(x);
    const auto map = [&](MapOp op) { backend.map(op, dtype, array_of(out), {array_of(x), Scalar(2), Scalar(0)}); };
    CHECK_REFUSES(map(unknown<MapOp>), "MapOp", "99");
    CHECK_REFUSES(backend.reduce(unknown<detail::ReduceOp>, array_of(out), array_of(x)), "ReduceOp", "99");
    if (dtype == DType::Int64) {
      CHECK_REFUSES(map(MapOp::Divide), "MapOp for integers");
      CHECK_REFUSES(map(MapOp::Exp), "MapOp for integers");
    }
    CHECK(holds(out, {0}));
  }
}

TEST_CASE("a number that was cast to a public enum, and is none of its values, is refused", "[device]") {
  Tensor x = ones({1, 1, 4}, test::on_device());
  float buffer[1] = {};
  CHECK_REFUSES(empty({2}, {.dtype = unknown<DType>}), "DType", "99");
  CHECK_REFUSES(zeros({2}, {.dtype = unknown<DType>}), "DType", "99");
  CHECK_REFUSES(x.to(unknown<DType>), "DType", "99");
  CHECK_REFUSES(from_blob(static_cast<void*>(buffer), {1}, {.dtype = unknown<DType>}), "DType", "99");
  CHECK_REFUSES(pad(x, {1, 1}, unknown<PadMode>), "PadMode", "99");
  CHECK_REFUSES(conv1d(x, x, {}, {.padding = 1, .padding_mode = unknown<PadMode>}), "PadMode", "99");
  CHECK_REFUSES(mse_loss(x, x, {.reduction = unknown<Reduction>}), "Reduction", "99");
  CHECK_REFUSES(gelu(x, unknown<GeluApproximation>), "GeluApproximation", "99");
  CHECK_REFUSES(nn::GELU(unknown<GeluApproximation>), "GeluApproximation", "99");
  CHECK_REFUSES(interpolate(x, {.size = 2, .mode = unknown<InterpolateMode>}), "InterpolateMode", "99");
  CHECK_REFUSES(nn::Upsample({.size = 2, .mode = unknown<InterpolateMode>}), "InterpolateMode", "99");
  CHECK_REFUSES(nn::init::calculate_gain(unknown<nn::init::Nonlinearity>), "Nonlinearity", "99");
  CHECK_REFUSES(nn::init::kaiming_normal_(x, {.mode = unknown<nn::init::FanMode>}), "FanMode", "99");
  optim::SGD optimizer({x});
  CHECK_REFUSES(optim::ReduceLROnPlateau(optimizer, {.mode = unknown<optim::PlateauMode>}), "PlateauMode", "99");
  CHECK(holds(x, {1, 1, 1, 1}));
}
