#include "tests/support/support.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace test {

using namespace hem;

namespace {

std::string environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

Verdict mismatch(std::size_t index, Scalar actual, Scalar expected) {
  return {"element " + printed(index) + " is " + printed(actual) + ", not " + printed(expected)};
}

Verdict same_shape(const Tensor& actual, const Tensor& expected) {
  if (!actual.defined()) return {"the tensor is undefined"};
  if (actual.shape() == expected.shape()) return {};
  return {"the shape is " + printed(actual.shape()) + ", not " + printed(expected.shape())};
}

}  // namespace

Device device() {
  static const Device chosen = [] {
    cuda::set_settings({.tf32_convolution = false});  // the tolerances are those of float32
    return Device::parse(environment("HEM_TEST_DEVICE", "cpu"));
  }();
  return chosen;
}

TensorOptions on_device(DType dtype) { return {.dtype = dtype, .device = device()}; }

Tensor values(const std::vector<double>& elements, const Shape& shape, DType dtype) {
  return tensor(elements, on_device(dtype)).reshape(shape).detach();
}

Tensor scattered(const Tensor& tensor) {
  Shape reversed;
  Shape roomy;
  for (int64_t axis = tensor.dim() - 1; axis >= 0; --axis) {
    reversed.push_back(axis);
    roomy.push_back(tensor.size(axis));
  }
  roomy.push_back(2);
  return ones(roomy, tensor.options()).select(-1, 1).permute(reversed).copy_(tensor.detach()).detach();
}

Tensor channels_last(const Tensor& tensor) {
  if (tensor.dim() < 3) return tensor.detach();
  Shape there{0};
  Shape back{0, -1};
  for (int64_t axis = 2; axis < tensor.dim(); ++axis) {
    there.push_back(axis);
    back.push_back(axis - 1);
  }
  there.push_back(1);
  return tensor.detach().permute(there).contiguous().permute(back).detach();
}

std::filesystem::path source_folder() { return environment("HEM_SOURCE_DIR", "."); }

StateDict fixture(const std::string& name) {
  return load(source_folder() / "tests/fixtures" / (name + ".safetensors"));
}

StateDict entries_under(const StateDict& file, const std::string& prefix) {
  StateDict part;
  for (const auto& [key, tensor] : file) {
    if (key.starts_with(prefix)) part[key.substr(prefix.size())] = tensor;
  }
  return part;
}

std::ostream& operator<<(std::ostream& stream, const Verdict& verdict) { return stream << verdict.failure; }

Verdict close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (Verdict shape = same_shape(actual, expected); !shape) return shape;
  return holds(actual, expected.to_vector<double>(), tolerance);
}

Verdict holds(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  if (!actual.defined()) return {"the tensor is undefined"};
  const std::vector<double> found = actual.to_vector<double>();
  if (found.size() != expected.size()) return {printed(found.size()) + " elements, not " + printed(expected.size())};
  double scale = 0;
  for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const bool equal = found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]));
    if (!equal && !(std::abs(found[i] - expected[i]) <= tolerance * scale)) return mismatch(i, found[i], expected[i]);
  }
  return {};
}

Verdict identical(const Tensor& actual, const Tensor& expected) {
  if (Verdict shape = same_shape(actual, expected); !shape) return shape;
  if (actual.dtype() != expected.dtype())
    return {"the dtype is " + printed(actual.dtype()) + ", not " + printed(expected.dtype())};
  const auto compare = [&]<class T>(T) -> Verdict {
    const std::vector<T> found = actual.to_vector<T>();
    const std::vector<T> wanted = expected.to_vector<T>();
    for (std::size_t i = 0; i < found.size(); ++i) {
      const bool equal = found[i] == wanted[i] && std::signbit(found[i]) == std::signbit(wanted[i]);
      if (!equal && !(std::isnan(found[i]) && std::isnan(wanted[i]))) return mismatch(i, found[i], wanted[i]);
    }
    return {};
  };
  return is_floating_point(actual.dtype()) ? compare(double{}) : compare(int64_t{});
}

Verdict refuses(const std::function<void()>& call, const std::vector<std::string>& phrases) {
  try {
    call();
    synchronize(device());
  } catch (const Error& error) {
    const std::string message = error.what();
    const auto absent =
        std::ranges::find_if(phrases, [&](const std::string& phrase) { return message.find(phrase) == message.npos; });
    return absent == phrases.end() ? Verdict{} : Verdict{'"' + *absent + "\" is not in: " + message};
  }
  return {"nothing was thrown"};
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "hem-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace test
