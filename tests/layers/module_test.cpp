// The module tree: names, state dicts, containers, conversions and errors.

#include <cmath>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;
using test::printed;

namespace {

// Registers in the reverse of the order in which PyTorch lists.
class Scaled : public nn::Layer {
 public:
  Tensor forward(const Tensor& x) override { return body(x) * scale + shift; }
  std::string extra_repr() const override { return "by 2"; }

  nn::Linear& body = register_module("body", nn::Linear(2, 2));
  Tensor& shift = register_buffer("shift", ones({2}));
  Tensor& scale = register_parameter("scale", full({2}, 2.0));
  Tensor& absent = register_parameter("absent", {});
};

class Open : public nn::Module {
 public:
  using Module::register_buffer;
  using Module::register_module;
  using Module::register_parameter;
};

template <class Entries>
std::string names(const Entries& entries) {
  std::string result;
  for (const auto& entry : entries) result += (result.empty() ? "" : " ") + entry.first;
  return result;
}

nn::Linear linear_with(const std::vector<double>& weights, const Shape& shape) {
  nn::Linear layer(shape[1], shape[0], {.bias = false});
  layer.to(test::device());
  layer.weight().detach().copy_(test::values(weights, shape));
  return layer;
}

nn::Sequential small_model() { return nn::Sequential(nn::Linear(2, 3), nn::ReLU(), nn::BatchNorm1d(3)); }

nn::Sequential nested_model() { return nn::Sequential(nn::Dropout(), nn::Sequential(Scaled(), nn::BatchNorm1d(2))); }

// The keys of `small_model`, with values that no new model has.
StateDict other_state(const std::string& prefix = "") {
  return {{prefix + "0.weight", arange(6.0).reshape({3, 2})},
          {prefix + "0.bias", full({3}, 7.0)},
          {prefix + "2.weight", full({3}, 8.0)},
          {prefix + "2.bias", full({3}, 9.0)},
          {prefix + "2.running_mean", full({3}, 10.0)},
          {prefix + "2.running_var", full({3}, 11.0)},
          {prefix + "2.num_batches_tracked", full({}, 12)}};
}

test::Verdict has_state(const nn::Module& model, const StateDict& expected) {
  const StateDict state = model.state_dict();
  if (names(state) != names(expected)) return {"the keys are " + names(state)};
  for (const auto& [key, value] : expected) {
    if (const test::Verdict verdict = identical(state.at(key), value); !verdict) return {key + ": " + verdict.failure};
  }
  return {};
}

}  // namespace

TEST_CASE("a module lists its parameters, then its buffers, then its children's, under dotted names") {
  const nn::Sequential model = nested_model();
  CHECK(names(model.state_dict()) ==
        "1.0.scale 1.0.shift 1.0.body.weight 1.0.body.bias "
        "1.1.weight 1.1.bias 1.1.running_mean 1.1.running_var 1.1.num_batches_tracked");
  CHECK(names(model.named_parameters()) == "1.0.scale 1.0.body.weight 1.0.body.bias 1.1.weight 1.1.bias");
  CHECK(names(model.named_buffers()) == "1.0.shift 1.1.running_mean 1.1.running_var 1.1.num_batches_tracked");
  CHECK(identical(model.state_dict().at("1.1.num_batches_tracked"), full({}, 0, {.dtype = DType::Int64})));

  const Scaled& scaled = model.at<nn::Sequential>(1).at<Scaled>(0);
  REQUIRE(model.parameters().size() == 5);
  CHECK(model.parameters().front().is_same(scaled.scale));
  CHECK(scaled.scale.requires_grad());
  CHECK(!scaled.shift.requires_grad());
  CHECK(names(scaled.state_dict()) == "scale shift body.weight body.bias");
  CHECK(scaled.body.path() == "1.0.body");
}

TEST_CASE("the tree is listed parents first and visited children first") {
  nn::Sequential model = nested_model();
  CHECK(names(model.named_children()) == "0 1");
  CHECK(names(model.named_modules()) == "0 1 1.0 1.0.body 1.1");
  CHECK(model.named_modules().front().second == &model);
  for (const auto& [name, module] : model.named_modules()) CHECK(module->path() == name);
  std::string visited;
  model.apply([&](nn::Module& module) { visited += module.name() + " "; });
  CHECK(visited == "Dropout Linear Scaled BatchNorm1d Sequential Sequential ");
}

TEST_CASE("registration refuses bad names and tensors that cannot be trained") {
  Open module;
  module.register_module("child", nn::ReLU());
  module.register_buffer("count", full({}, 0));
  CHECK_REFUSES(module.register_parameter("child", ones({1})), "\"child\"", "already");
  CHECK_REFUSES(module.register_module("count", nn::ReLU()), "\"count\"", "already");
  CHECK_REFUSES(module.register_buffer("a.b", ones({1})), "\"a.b\"", "dot");
  CHECK_REFUSES(module.register_module("", nn::ReLU()), "empty");
  CHECK_REFUSES(module.register_parameter("whole", full({1}, 1)), "floating-point leaf");
  CHECK_REFUSES(module.register_parameter("result", ones({1}).requires_grad_() * 2), "floating-point leaf");
  CHECK(names(module.state_dict()) == "count");
  CHECK(names(module.named_children()) == "child");
}

TEST_CASE("Sequential runs its layers in turn, and ModuleList only holds them", "[device]") {
  const Tensor x = test::values({1, 2});
  nn::Sequential model(linear_with({1, 2, -3, -4}, {2, 2}), nn::ReLU());
  const nn::Lambda& last = model.append("shift", nn::Lambda([](const Tensor& value) { return value - 1; }));
  CHECK(holds(model(x), {4, -1}));
  CHECK(holds(nn::Sequential()(x), {1, 2}));
  CHECK(model.size() == 3);
  CHECK(&model[-1] == &last);
  CHECK(names(model.named_children()) == "0 1 shift");

  nn::ModuleList list(nn::Tanh(), linear_with({1, 10}, {1, 2}));
  list.at<nn::Linear>(1).weight().detach().mul_(2);
  CHECK(holds(list[1](x), {42}));
  std::string order;
  for (const nn::Layer& layer : list) order += layer.name();
  CHECK(order == "TanhLinear");
  list.append(Open());
  CHECK(names(list.state_dict()) == "1.weight");

  CHECK_REFUSES(model[3], "3 modules", "index 3");
  CHECK_REFUSES(model[-4], "index -4");
  CHECK_REFUSES(model.at<nn::Conv2d>(0), "is a Linear, not a Conv2d");
  CHECK_REFUSES(list[2], "is a Open, not a Layer");
  CHECK_REFUSES(nn::Lambda(nullptr), "empty");
}

TEST_CASE("trees print as in PyTorch") {
  CHECK(printed(nested_model()) == R"(Sequential(
  (0): Dropout(p=0.5, inplace=False)
  (1): Sequential(
    (0): Scaled(
      by 2
      (body): Linear(in_features=2, out_features=2, bias=True)
    )
    (1): BatchNorm1d(2, eps=1e-05, momentum=0.1, affine=True, bias=True, track_running_stats=True)
  )
))");
  CHECK(printed(nn::Sequential()) == "Sequential()");
  CHECK(printed(nn::Sequential(nn::ReLU(), nn::ReLU())) == "Sequential(\n  (0): ReLU()\n  (1): ReLU()\n)");
  CHECK(printed(nn::ModuleList(nn::ReLU(), nn::ReLU(), nn::Tanh(), nn::ReLU(), nn::ReLU(), nn::ReLU())) ==
        "ModuleList(\n  (0-1): 2 x ReLU()\n  (2): Tanh()\n  (3-5): 3 x ReLU()\n)");
}

TEST_CASE("a moved module keeps its tensors and its mode, and takes the path of its new place") {
  Scaled first;
  first.body.load_state_dict({{"weight", ones({2, 2})}, {"bias", zeros({2})}});
  first.eval();
  const Tensor* const scale = &first.scale;
  nn::Sequential model(nn::Identity(), std::move(first));
  CHECK(&model.at<Scaled>(1).scale == scale);
  CHECK(!model[1].is_training());
  CHECK(model.at<Scaled>(1).body.path() == "1.body");
  CHECK(holds(model(ones({2})), {5, 5}));

  const Scaled taken = std::move(model.at<Scaled>(1));
  CHECK(taken.path().empty());
  CHECK(taken.body.path() == "body");
}

TEST_CASE("a layer is replaced through its own type only") {
  nn::Sequential model(nn::Linear(2, 3), small_model());
  model.at<nn::Linear>(0) = nn::Linear(5, 2);
  model.at<nn::Sequential>(1) = nn::Sequential(nn::Tanh(), nn::Linear(2, 7));
  CHECK(model(ones({5})).shape() == Shape{7});
  CHECK(model.at<nn::Sequential>(1)[1].path() == "1.1");

  nn::Sequential& same = model;
  model = std::move(same);
  CHECK(names(model.state_dict()) == "0.weight 0.bias 1.1.weight 1.1.bias");

  // Through a base, the layer would keep pointers to the tensors that it has just lost.
  static_assert(!std::is_assignable_v<decltype(model[0]), nn::Linear>);
  static_assert(!std::is_assignable_v<nn::Module&, nn::Linear>);
}

TEST_CASE("train, eval and to reach every child, inside the handles", "[device]") {
  nn::Sequential model = nested_model();
  model.eval();
  for (const auto& [name, module] : model.named_modules()) CHECK(!module->is_training());
  model.train();
  for (const auto& [name, module] : model.named_modules()) CHECK(module->is_training());

  const Tensor scale = model.parameters().front();
  scale.set_grad(full({2}, 3.0));
  model.to(test::device());
  model.to(DType::Float64);
  for (const auto& [key, value] : model.state_dict()) {
    CAPTURE(key);
    CHECK(value.device() == test::device());
    CHECK(value.dtype() == (key.ends_with("tracked") ? DType::Int64 : DType::Float64));
  }
  CHECK(model.parameters().front().is_same(scale));
  CHECK(identical(scale, test::values({2, 2}, {2}, DType::Float64)));
  CHECK(identical(scale.grad(), test::values({3, 3}, {2}, DType::Float64)));
  CHECK(scale.grad().device() == test::device());

  CHECK_REFUSES(model.to(DType::Int32), "floating-point");
  CHECK_REFUSES(model.to(Device::cuda(1000)), "cannot use cuda");
  model(randn({4, 2}, test::on_device(DType::Float64))).sum().backward();
  for (const Tensor& parameter : model.parameters()) CHECK(parameter.grad().defined());
  model.zero_grad();
  for (const Tensor& parameter : model.parameters()) CHECK(!parameter.grad().defined());
}

TEST_CASE("a tied weight is listed once, saved twice and stepped once, and stays tied", "[device]") {
  nn::Sequential model(linear_with({3}, {1, 1}), linear_with({5}, {1, 1}));
  model.at<nn::Linear>(1).weight() = model.at<nn::Linear>(0).weight();
  optim::SGD optimizer({model[0].parameters()[0], model[1].parameters()[0]}, {.lr = 0.25});
  CHECK(names(model.named_parameters()) == "0.weight");
  CHECK(names(model.state_dict()) == "0.weight 1.weight");

  model.to(DType::Float64);
  model.load_state_dict({{"0.weight", full({1, 1}, 2.0)}, {"1.weight", full({1, 1}, 2.0)}});
  const Tensor x = test::values({1}, {1}, DType::Float64);
  model(x).backward();
  optimizer.step();
  for (const auto& [key, value] : model.state_dict()) CHECK(holds(value, {2 - 0.25 * 4}));
}

TEST_CASE("a frozen layer passes gradients on, but gets none until it is thawed", "[device]") {
  nn::Sequential model(linear_with({3}, {1, 1}), linear_with({5}, {1, 1}));
  model[1].requires_grad_(false);
  model(test::values({1})).backward();
  CHECK(holds(model.parameters()[0].grad(), {5}));
  CHECK(!model.parameters()[1].grad().defined());
  model.requires_grad_();
  model(test::values({1})).backward();
  CHECK(holds(model.parameters()[1].grad(), {3}));
}

TEST_CASE("a state dict is a detached alias, and its clone is a snapshot") {
  const Scaled layer;
  StateDict state = layer.state_dict();
  state.metadata["epoch"] = "3";
  const StateDict snapshot = state.clone();
  layer.scale.detach().fill_(5);
  CHECK(!state.at("scale").requires_grad());
  CHECK(holds(state.at("scale"), {5, 5}));
  CHECK(holds(snapshot.at("scale"), {2, 2}));
  CHECK(snapshot.metadata.at("epoch") == "3");
  CHECK_REFUSES(state.at("absent"), "\"absent\"");
}

TEST_CASE("load_state_dict takes the ordinary variants of a state", "[device]") {
  nn::Sequential model = small_model();
  model.to(test::device());
  const Tensor weight = model.parameters().front();
  StateDict state = other_state();
  StateDict expected = other_state();

  SECTION("as it is") {}
  SECTION("from DataParallel") { state = other_state("module."); }
  SECTION("from torch.compile") { state = other_state("_orig_mod."); }
  SECTION("from both") { state = other_state("module._orig_mod."); }
  SECTION("from both, the other way round") { state = other_state("_orig_mod.module."); }
  SECTION("with one layer compiled") {
    state["0._orig_mod.bias"] = state.at("0.bias");
    state.erase("0.bias");
  }
  SECTION("in other dtypes and strides") {
    state["0.weight"] = test::scattered(state.at("0.weight").to(DType::Float16));
    state["0.bias"] = state.at("0.bias").to(DType::BFloat16);
    state["2.weight"] = state.at("2.weight").to(DType::Float64).requires_grad_();
  }
  SECTION("without the count of batches") {
    state.erase("2.num_batches_tracked");
    expected["2.num_batches_tracked"] = full({}, 0);
  }

  const nn::LoadResult result = model.load_state_dict(state);
  CHECK(result.missing_keys.empty());
  CHECK(result.unexpected_keys.empty());
  for (const auto& [key, value] : state) value.detach().zero_();
  CHECK(has_state(model, expected));
  CHECK(holds(weight, {0, 1, 2, 3, 4, 5}));
  CHECK(weight.device() == test::device());
  CHECK(weight.requires_grad());
}

TEST_CASE("a child that is really called module keeps its name") {
  Open model;
  const nn::Linear& child = model.register_module("module", nn::Linear(1, 1, {.bias = false}));
  model.load_state_dict({{"module.weight", full({1, 1}, 2.0)}});
  CHECK(holds(child.weight(), {2}));
  model.load_state_dict({{"module.module.weight", full({1, 1}, 3.0)}});
  CHECK(holds(child.weight(), {3}));
}

TEST_CASE("a state with many wrong keys gets a few lines, which name a prefix that would mend them") {
  Open model;
  nn::Sequential& body = model.register_module("body", nn::Sequential());
  for (int layer = 0; layer < 50; ++layer) body.append(nn::Linear(1, 1));
  const auto renamed = [&](const std::string& prefix, const Shape& bias = {1}) {
    StateDict state;
    for (const auto& [key, value] : body.state_dict()) state[prefix + key] = key.ends_with("bias") ? ones(bias) : value;
    return state;
  };
  const auto message = [&](const StateDict& state) -> std::string {
    try {
      model.load_state_dict(state);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  CHECK(message(renamed("state_dict.body.")) ==
        "load_state_dict: the state does not fit this " + model.name() +
            ", which is unchanged\n"
            "  missing: body.0.weight, body.0.bias, body.1.weight, body.1.bias, body.2.weight and 95 more\n"
            "  unexpected: state_dict.body.0.weight, state_dict.body.0.bias, state_dict.body.1.weight, "
            "state_dict.body.1.bias, state_dict.body.2.weight and 95 more\n"
            "  take the prefix \"state_dict.\" off the state's keys to find 100 of the 100 missing\n"
            "  {.strict = false} loads the keys that fit, and returns both lists whole");
  CHECK_REFUSES(model.load_state_dict(renamed("")), "add the prefix \"body.\" to");
  CHECK_REFUSES(model.load_state_dict(renamed("features.")),
                "the prefix \"features.\" of the state's keys to \"body.\"");
  CHECK(message(renamed("features.", {2})).find("prefix") == std::string::npos);
  CHECK(message(renamed("body.", {2})).ends_with("body.4.bias is (2,) where the model has (1,) and 45 more"));
}

TEST_CASE("a state that does not fit has each kind of fault listed, and changes nothing") {
  nn::Sequential model = small_model();
  StateDict expected = model.state_dict().clone();
  StateDict state = other_state();
  state.erase("0.bias");
  state.erase("2.running_var");
  state["1.weight"] = ones({1});
  state["module.2.bias"] = ones({3});

  SECTION("strictly") {
    CHECK_REFUSES(model.load_state_dict(state), "missing: 0.bias, 2.running_var",
                  "unexpected: 1.weight, module.2.bias");
    state["0.weight"] = ones({2, 3});
    state["2.weight"] = ones({1});
    state["2.bias"] = Tensor();
    CHECK_REFUSES(model.load_state_dict(state), "missing: 0.bias", "unexpected: 1.weight",
                  "0.weight is (2, 3) where the model has (3, 2)", "2.weight is (1,)", "2.bias is undefined");
  }
  SECTION("a wrong shape, even if not strict") {
    state["2.running_mean"] = ones({4});
    CHECK_REFUSES(model.load_state_dict(state, {.strict = false}), "2.running_mean is (4,)");
  }
  SECTION("but what fits is loaded if not strict") {
    const nn::LoadResult result = model.load_state_dict(state, {.strict = false});
    CHECK(result.missing_keys == std::vector<std::string>{"0.bias", "2.running_var"});
    CHECK(result.unexpected_keys == std::vector<std::string>{"1.weight", "module.2.bias"});
    for (const auto& [key, value] : state) {
      if (expected.contains(key)) expected[key] = value;
    }
  }
  CHECK(has_state(model, expected));
}

TEST_CASE("a model can load its own tensors in other places, and a graph recorded before notices", "[device]") {
  nn::Sequential model(linear_with({3}, {1, 1}), linear_with({5}, {1, 1}));
  const Tensor before = model(test::values({1}));
  const StateDict own = model.state_dict();
  model.load_state_dict({{"0.weight", own.at("1.weight")}, {"1.weight", own.at("0.weight")}});
  CHECK(holds(cat(model.parameters()), {5, 3}));
  CHECK_REFUSES(before.backward(), "changed");
}

TEST_CASE("weight_norm trains a length and a direction", "[device]") {
  nn::Linear layer = nn::weight_norm(linear_with({3, 4, 0, 2}, {2, 2}));
  CHECK(names(layer.named_parameters()) == "weight_g weight_v");
  CHECK(identical(layer.weight_g(), test::values({5, 2}, {2, 1})));
  const Tensor y = layer(test::values({1, 0}));
  CHECK(holds(y, {3, 0}, 1e-6));
  // With u = v / |v|: the gradient of g is u . x, and that of v is g / |v| * (x - (u . x) u).
  y.sum().backward();
  CHECK(holds(layer.weight_g().grad(), {0.6, 0}, 1e-6));
  CHECK(holds(layer.weight_v().grad(), {0.64, -0.48, 1, 0}, 1e-6));

  for (const auto& [length, direction] : {std::pair("weight_g", "weight_v"),
                                          {"parametrizations.weight.original0", "parametrizations.weight.original1"}}) {
    nn::Sequential model(nn::weight_norm(nn::Conv1d(1, 1, 2, {.bias = false})));
    model.to(test::device());
    model.load_state_dict({{std::string("module.0.") + length, test::values({10}, {1, 1, 1})},
                           {std::string("module.0.") + direction, test::values({3, 4}, {1, 1, 2})}});
    CHECK(holds(model(test::values({1, 10}, {1, 1, 2})), {86}, 1e-6));
  }

  CHECK_REFUSES(layer.weight(), "effective_weight()");
  CHECK_REFUSES(layer.add_weight_norm(), "already");
  nn::Linear plain(1, 1);
  CHECK_REFUSES(plain.add_weight_norm(2), "weight_norm", "2");
  CHECK_REFUSES(plain.weight_g(), "not under weight_norm");
}

TEST_CASE("weight_norm reads its axis as PyTorch does, and leaves a frozen weight frozen", "[device]") {
  const std::vector<double> weights{3, 0, 4, 12};
  const nn::Linear columns = nn::weight_norm(linear_with(weights, {2, 2}), 1);
  CHECK(identical(columns.weight_g(), test::values({5, 12}, {1, 2})));
  const nn::Linear whole = nn::weight_norm(linear_with(weights, {2, 2}), -1);
  CHECK(identical(whole.weight_g(), test::values({13}, {})));
  for (const nn::Linear* layer : {&columns, &whole}) CHECK(holds(layer->effective_weight(), weights, 1e-6));

  nn::Linear frozen(2, 2);
  frozen.requires_grad_(false);
  frozen.add_weight_norm();
  CHECK(!frozen.effective_weight().requires_grad());
}

TEST_CASE("an error names the innermost layer, once, and other exceptions pass as they are") {
  nn::Sequential model = nested_model();
  try {
    model(ones({4, 3}));
    CHECK(false);
  } catch (const Error& error) {
    INFO(error.what());
    CHECK(std::string(error.what()).starts_with("layer \"1.0.body\" (Linear): linear: "));
  }
  CHECK_REFUSES(nn::Linear(2, 2)(ones({3})), "Linear: linear: ", "(3,)");
  CHECK_REFUSES(nn::Sequential(nn::BatchNorm1d(2), nn::ReLU())(ones({4, 3})), "layer \"0\" (BatchNorm1d): ");
  CHECK_REFUSES(nn::Sequential(nn::Tanh())(Tensor()), "layer \"0\" (Tanh): ", "undefined");

  nn::Sequential throwing(nn::Lambda([](const Tensor&) -> Tensor { throw std::range_error("mine"); }));
  std::string caught;
  try {
    throwing(ones({1}));
  } catch (const std::range_error& error) {
    caught = error.what();
  }
  CHECK(caught == "mine");
}

TEST_CASE("summary lists every layer's shape and count, and changes nothing", "[device]") {
  nn::Sequential model(nn::Sequential(nn::ZeroPad1d(1), nn::Conv1d(1, 4, 3)), nn::BatchNorm1d(4), nn::ReLU(),
                       nn::Dropout(), nn::Flatten(), nn::Linear(20, 50));
  model.to(test::device());
  model[0].requires_grad_(false);
  model[2].eval();
  const StateDict before = model.state_dict().clone();
  const std::uint64_t draws = default_generator().offset();

  CHECK("\n" + nn::summary(model, ones({2, 1, 5}, test::on_device())) == R"(
Layer              Output shape    Parameters
Sequential         (2, 50)              1,074
  0 Sequential     (2, 4, 5)               16
    0.0 ZeroPad1d  (2, 1, 7)                0
    0.1 Conv1d     (2, 4, 5)               16
  1 BatchNorm1d    (2, 4, 5)                8
  2 ReLU           (2, 4, 5)                0
  3 Dropout        (2, 4, 5)                0
  4 Flatten        (2, 20)                  0
  5 Linear         (2, 50)              1,050
1,074 parameters, 1,058 trainable
)");
  CHECK_REFUSES(nn::summary(model, ones({2, 1, 6}, test::on_device())), "layer \"5\" (Linear)");

  CHECK(has_state(model, before));
  CHECK(default_generator().offset() == draws);
  CHECK(is_grad_enabled());
  for (const auto& [name, module] : model.named_modules()) CHECK(module->is_training() == (name != "2"));
}
