#pragma once

#include <hem/error.hpp>
#include <hem/shape.hpp>
#include <initializer_list>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// Erases a value's type, so that the formatting of messages is compiled once and stays off the hot paths.
class Printable {
 public:
  Printable(const char* text)
      : value_(text), print_([](std::ostream& out, const void* value) { out << static_cast<const char*>(value); }) {}
  template <class T>
  Printable(const T& value)
      : value_(&value), print_([](std::ostream& out, const void* erased) { out << *static_cast<const T*>(erased); }) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

std::string join(std::initializer_list<Printable> parts);
[[noreturn]] void raise(std::initializer_list<Printable> parts);

// These three print their arguments one after another: to a string, into an Error, or into an Error unless `holds`.
template <class... Parts>
std::string text(const Parts&... parts) {
  return join({Printable(parts)...});
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  raise({Printable(parts)...});
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]]
    raise({Printable(parts)...});
}

// Above any real size, and low enough that a sum of a few such numbers cannot overflow.
inline constexpr int64_t max_extent = int64_t{1} << 59;

// Checks an axis, and turns a negative one into its place from the front.
int64_t checked_axis(std::string_view op, int64_t axis, int64_t rank);

// Makes `count` values of an option such as `.stride = 2` or `.stride = {2, 1}`. Refuses a list of another length.
template <class T>
std::vector<T> expand_option(std::string_view op, std::string_view name, const OneOrList<T>& given, int64_t count) {
  if (!given.is_list()) return std::vector<T>(count, given.values().front());
  require(std::ssize(given.values()) == count, op, ": ", name, " takes one value or a list of ", count,
          ", got a list of ", given.values().size());
  return given.values();
}

// The same for sizes, which must be at least `least`.
Shape expand_sizes(std::string_view op, std::string_view name, const Ints& given, int64_t count, int64_t least);

}  // namespace hem::detail
