#pragma once

#include <chrono>
#include <hem/device.hpp>
#include <hem/shape.hpp>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace hem {

class ProfileScope;

namespace detail {
struct Profiling;
}

/// All calls of one op on one shape.
struct ProfileRow {
  std::string op;  ///< the name, then the shape
  int64_t calls = 0;
  double seconds = 0;  ///< without the ops inside it, which have their own rows
};

/// How the convolutions or matrix products of one ProfileRow ran on the CPU.
struct ProductRow {
  std::string op;
  std::string algorithm;  ///< or several, with "; " between them
  /// The multiply-adds of the direct sums, over those that the cores could do in that time. Winograd's algorithm needs
  /// fewer, and can exceed 1.
  double share_of_peak = 0;
};

/// While it lives, times every op and backward rule that this thread runs. On a GPU it waits for each.
class Profiler {
 public:
  [[nodiscard]] explicit Profiler(Device device = {});
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Slowest first.
  std::vector<ProfileRow> rows() const;
  /// In the order of their names. It takes a few milliseconds to measure the peak.
  std::vector<ProductRow> products() const;

 private:
  friend class ProfileScope;
  friend struct detail::Profiling;
  struct Entry {
    int64_t calls = 0;
    double seconds = 0;
    std::vector<std::string> algorithms;
    double multiply_adds = 0;  // one in float64 counts twice
  };

  Device device_;
  Profiler* outer_;
  std::map<std::string, Entry> entries_;
  Entry* innermost_ = nullptr;
  double timed_seconds_ = 0;  // in all rows so far; a scope takes off what was added while it lived
};

/// Prints the rows as a table, with the smallest ones added up.
std::ostream& operator<<(std::ostream& stream, const Profiler& profiler);

/// Gives the code that runs while it lives a row in the thread's Profiler. Costs next to nothing without one.
class ProfileScope {
 public:
  /// Scopes share a row if their name, suffix (such as " backward") and shape are the same.
  [[nodiscard]] ProfileScope(std::string_view name, const Shape& shape, std::string_view suffix = {});
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope() {
    if (profiler_ != nullptr) finish();
  }

 private:
  void finish() noexcept;

  Profiler* profiler_;
  Profiler::Entry* entry_ = nullptr;
  Profiler::Entry* outer_ = nullptr;
  std::chrono::steady_clock::time_point start_;
  double timed_before_ = 0;
};

}  // namespace hem
