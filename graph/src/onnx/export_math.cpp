// The ops on elements, the reductions and the products, in ONNX's operators.

#include <algorithm>
#include <cmath>

#include "autograd/src/op.hpp"
#include "graph/src/onnx/builder.hpp"

namespace hem::detail::onnx {
namespace {

using E = const Export&;

Term unary(E e, const char* type, Settings settings = {}) { return e[0].to(e.dtype()).then(type, {}, settings); }

// ONNX has no arithmetic on bools.
Term binary(E e, const char* type, DType dtype) {
  const DType wide = dtype == DType::Bool ? DType::Int32 : dtype;
  const Term a = e.operand(0, "a", dtype).to(wide);
  return a.then(type, {e.operand(1, "b", dtype).to(wide)});
}

Term arithmetic(E e, const char* type) { return binary(e, type, e.dtype()).to(e.dtype()); }
Term comparison(E e, const char* type) { return binary(e, type, e.common_dtype()).being(DType::Bool); }

Term choice(const Term& condition, const Term& a, const Term& b) {
  const DType wide = a.dtype == DType::Bool ? DType::Int32 : a.dtype;
  return condition.then("Where", {a.to(wide), b.to(wide)}).being(wide).to(a.dtype);
}

Term clamp(E e) {
  const auto bound = [&](const char* name) { return e.op.optional(name) ? e.number(name, e.dtype()) : Term(); };
  return e[0].to(e.dtype()).then("Clip", {bound("min"), bound("max")});
}

Term softplus(E e) {
  const Term beta = e[0].number(e.op.real("parameter"));
  const Term scaled = e[0] * beta;
  const Term is_large = scaled.then("Greater", {scaled.number(e.op.real("upper"))});
  return choice(is_large, e[0], scaled.then("Softplus") / beta);
}

Term prelu(E e) {
  Shape shape = Shape::filled(std::max<int64_t>(e.rank() - 1, 0), 1);
  if (!shape.empty()) shape[0] = -1;
  return e[0].then("PRelu", {e[1].along("Reshape", shape)});
}

Term lerp(E e) {
  const Term start = e[0].to(e.dtype());
  const Term way = e[1].to(e.dtype()) - start;
  return start + way * e.operand(2, "weight", e.dtype());
}

Shape reduced_axes(E e) {
  const Shape flags = axis_flags(e.op.kind, e.op.list("axes"), e.rank());
  Shape axes;
  for (int64_t axis = 0; axis < flags.rank(); ++axis) {
    if (flags[axis] != 0) axes.push_back(axis);
  }
  return axes;
}

Term reduce(E e, const char* type, const Term& x) {
  const bool is_whole = e.op.list("axes").values().empty();
  return x.along(type, is_whole ? Shape() : reduced_axes(e), {{"keepdims", e.op.flag("keepdim")}});
}

Term extreme(E e, const char* type, const Term& x) {
  return reduce(e, type, x.dtype == DType::Bool ? x.to(DType::Int32) : x).to(x.dtype);
}

Term variance(E e) {
  Size count = 1;
  for (const int64_t axis : reduced_axes(e)) count = count * e.size(axis);
  const Term squares = reduce(e, "ReduceSumSquare", e[0] - e[0].along("ReduceMean", reduced_axes(e)));
  const Term all = e.out.scalar(count).to(e.dtype());
  return squares / (all - e.number("correction", e.dtype()));
}

Term norm(E e) {
  const double p = e.op.real("p");
  if (p == 2) return reduce(e, "ReduceL2", e[0]);
  if (p == 0) return reduce(e, "ReduceSum", e[0].to(DType::Bool).to(e.dtype()));
  const Term lengths = e[0].then("Abs");
  if (std::isinf(p)) return reduce(e, p > 0 ? "ReduceMax" : "ReduceMin", lengths);
  return reduce(e, "ReduceSum", lengths.then("Pow", {lengths.number(p)})).then("Pow", {lengths.number(1 / p)});
}

// Several axes are moved to the end, and joined.
Term place_of_extreme(E e, const char* type) {
  const Shape axes = reduced_axes(e);
  const Term x = e[0].dtype == DType::Bool ? e[0].to(DType::Int32) : e[0];
  if (axes.rank() == 1)
    return x.then(type, {}, {{"axis", axes[0]}, {"keepdims", e.op.flag("keepdim")}}).being(DType::Int64);
  Shape order, shape;
  for (int64_t axis = 0; axis < e.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) order.push_back(axis);
  }
  shape = Shape::filled(order.rank(), 0);
  shape.push_back(-1);
  for (const int64_t axis : axes) order.push_back(axis);
  const Term lines = (order.empty() ? x : x.then("Transpose", {}, {{"perm", order}})).along("Reshape", shape);
  const Term places = lines.then(type, {}, {{"axis", -1}, {"keepdims", 0}}).being(DType::Int64);
  return e.op.flag("keepdim") && !axes.empty() ? places.along("Unsqueeze", axes) : places;
}

// Each step doubles the number of factors that a place has.
Term cumprod(E e) {
  Term products = e[0].to(e.dtype());
  const int64_t axis = e.axis(e.op.integer("axis"));
  const std::optional<int64_t> size = e.rank() > 0 ? e.size(axis).known : 1;
  if (!size) fail("ONNX has no operator for a cumprod along a free axis");
  for (int64_t shift = 1; shift < *size; shift *= 2)
    products = products * padded(products, {{axis, *size, shift, -shift, PadMode::Constant}}, products.number(1));
  return products;
}

Term argsort(E e) {
  e[0].then("TopK", {e.out.list(e.sizes("count"))},
            {{"axis", e.op.integer("axis")}, {"largest", e.op.flag("descending")}});
  return e.out.next_output(DType::Int64);
}

// A vector is written as a matrix, since ONNX Runtime mistakes one that meets a transposed matrix.
Term matmul(E e) {
  const bool is_row = e.rank() == 1, is_column = e.rank(1) == 1;
  const Term left = is_row ? e[0].along("Unsqueeze", {0}) : e[0];
  Term product = left.then("MatMul", {is_column ? e[1].along("Unsqueeze", {1}) : e[1]});
  if (is_row) product = product.along("Squeeze", {-2});
  return is_column ? product.along("Squeeze", {-1}) : product;
}

Term linear(E e) {
  if (e.value().has_fixed_rank && e.rank() == 2) return e[0].then("Gemm", {e[1], e[2]}, {{"transB", 1}});
  const Term product = e[0].then("MatMul", {e[1].then("Transpose")});
  return e[2] ? product + e[2] : product;
}

constexpr Exporter exporters[] = {
    {"add", [](E e) { return arithmetic(e, "Add"); }},
    {"sub", [](E e) { return arithmetic(e, "Sub"); }},
    {"mul", [](E e) { return arithmetic(e, "Mul"); }},
    {"div", [](E e) { return arithmetic(e, "Div"); }},
    {"pow", [](E e) { return arithmetic(e, "Pow"); }},
    {"maximum", [](E e) { return arithmetic(e, "Max"); }},
    {"minimum", [](E e) { return arithmetic(e, "Min"); }},
    {"==", [](E e) { return comparison(e, "Equal"); }},
    {"!=", [](E e) { return comparison(e, "Equal").then("Not"); }},
    {"<", [](E e) { return comparison(e, "Less"); }},
    {"<=", [](E e) { return comparison(e, "LessOrEqual"); }},
    {"where",
     [](E e) {
       const Term a = e.operand(0, "a", e.dtype());
       return choice(e[2], a, e.operand(1, "b", e.dtype()));
     }},
    {"clamp", clamp},
    {"lerp", lerp},
    {"to", [](E e) { return e[0].to(e.dtype()); }},

    {"neg", [](E e) { return unary(e, "Neg"); }},
    {"abs", [](E e) { return unary(e, "Abs"); }},
    {"sign", [](E e) { return unary(e, "Sign"); }},
    {"floor", [](E e) { return unary(e, "Floor"); }},
    {"round", [](E e) { return unary(e, "Round"); }},
    {"sqrt", [](E e) { return unary(e, "Sqrt"); }},
    {"rsqrt", [](E e) { return unary(e, "Sqrt").then("Reciprocal"); }},
    {"exp", [](E e) { return unary(e, "Exp"); }},
    {"log", [](E e) { return unary(e, "Log"); }},
    {"log1p", [](E e) { return e[0].to(e.dtype()).then("Add", {e.out.number(1, e.dtype())}).then("Log"); }},
    {"erf", [](E e) { return unary(e, "Erf"); }},
    {"sin", [](E e) { return unary(e, "Sin"); }},
    {"cos", [](E e) { return unary(e, "Cos"); }},
    {"atan", [](E e) { return unary(e, "Atan"); }},

    {"relu", [](E e) { return unary(e, "Relu"); }},
    {"relu6", [](E e) { return e[0].then("Clip", {e[0].number(0), e[0].number(6)}); }},
    {"leaky_relu", [](E e) { return unary(e, "LeakyRelu", {{"alpha", e.op.real("parameter")}}); }},
    {"elu", [](E e) { return unary(e, "Elu", {{"alpha", e.op.real("parameter")}}); }},
    {"gelu", [](E e) { return unary(e, "Gelu"); }},
    {"gelu_tanh", [](E e) { return unary(e, "Gelu", {{"approximate", "tanh"}}); }},
    {"silu", [](E e) { return e[0] * unary(e, "Sigmoid"); }},
    {"hardswish", [](E e) { return unary(e, "HardSwish"); }},
    {"hardsigmoid", [](E e) { return unary(e, "HardSigmoid", {{"alpha", 1.0 / 6}, {"beta", 0.5}}); }},
    {"mish", [](E e) { return unary(e, "Mish"); }},
    {"softplus", softplus},
    {"logsigmoid", [](E e) { return unary(e, "Neg").then("Softplus").then("Neg"); }},
    {"tanh", [](E e) { return unary(e, "Tanh"); }},
    {"sigmoid", [](E e) { return unary(e, "Sigmoid"); }},
    {"prelu", prelu},
    {"softmax", [](E e) { return unary(e, "Softmax", {{"axis", e.op.integer("axis")}}); }},
    {"log_softmax", [](E e) { return unary(e, "LogSoftmax", {{"axis", e.op.integer("axis")}}); }},

    {"sum", [](E e) { return reduce(e, "ReduceSum", e[0].to(e.dtype())); }},
    {"mean", [](E e) { return reduce(e, "ReduceMean", e[0]); }},
    {"max", [](E e) { return extreme(e, "ReduceMax", e[0]); }},
    {"min", [](E e) { return extreme(e, "ReduceMin", e[0]); }},
    {"any", [](E e) { return extreme(e, "ReduceMax", e[0].to(DType::Bool)); }},
    {"all", [](E e) { return extreme(e, "ReduceMin", e[0].to(DType::Bool)); }},
    {"argmax", [](E e) { return place_of_extreme(e, "ArgMax"); }},
    {"argmin", [](E e) { return place_of_extreme(e, "ArgMin"); }},
    {"var", variance},
    {"std", [](E e) { return variance(e).then("Sqrt"); }},
    {"norm", norm},
    {"cumsum", [](E e) { return e[0].to(e.dtype()).then("CumSum", {e.number("axis", DType::Int64)}); }},
    {"cumprod", cumprod},
    {"argsort", argsort},

    {"matmul", matmul},
    {"linear", linear},
};

}  // namespace

std::span<const Exporter> math_exporters() { return exporters; }

}  // namespace hem::detail::onnx
