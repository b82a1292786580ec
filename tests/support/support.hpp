#pragma once

// What all tests share. The one header that includes Catch2, 2 or 3.

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <filesystem>
#include <hem/hem.hpp>
#include <limits>
#include <sstream>

namespace test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// From HEM_TEST_DEVICE; the CPU by default.
hem::Device device();
// Options for a tensor on that device.
hem::TensorOptions on_device(hem::DType dtype = hem::DType::Float32);
// A tensor on that device, with one axis unless a shape is given.
hem::Tensor values(const std::vector<double>& elements, const hem::Shape& shape = {-1},
                   hem::DType dtype = hem::DType::Float32);
// The same values with the axes reversed in memory, gaps between the elements and an offset.
hem::Tensor scattered(const hem::Tensor& tensor);
hem::Tensor channels_last(const hem::Tensor& tensor);

std::filesystem::path source_folder();
// A file of tests/fixtures, by its stem.
hem::StateDict fixture(const std::string& name);
// The entries under a prefix, without it.
hem::StateDict entries_under(const hem::StateDict& file, const std::string& prefix);

// A check that says why it failed.
struct Verdict {
  std::string failure;

  explicit operator bool() const { return failure.empty(); }
};
std::ostream& operator<<(std::ostream& stream, const Verdict& verdict);

// The shapes are equal, and no error is above `tolerance` times the largest expected magnitude. NaNs and infinities
// must match.
Verdict close(const hem::Tensor& actual, const hem::Tensor& expected, double tolerance);
// The same for the elements in row-major order.
Verdict holds(const hem::Tensor& actual, const std::vector<double>& expected, double tolerance = 0);
// Shape, dtype and every element, down to the sign of a zero.
Verdict identical(const hem::Tensor& actual, const hem::Tensor& expected);
// The call throws a hem::Error whose message has all of the phrases.
Verdict refuses(const std::function<void()>& call, const std::vector<std::string>& phrases);

template <class T>
std::string printed(const T& value) {
  std::ostringstream stream;
  stream << value;
  return stream.str();
}

// A fresh folder, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace test

#define CHECK_REFUSES(expression, ...) CHECK(test::refuses([&] { static_cast<void>(expression); }, {__VA_ARGS__}))
