#include "framework/src/check.hpp"

#include <locale>
#include <sstream>

#include "framework/src/kernels/dtype_dispatch.hpp"

namespace hem::detail {

std::string join(std::initializer_list<Printable> parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const Printable& part : parts) part.print(out);
  return out.str();
}

void raise(std::initializer_list<Printable> parts) { throw Error(join(parts)); }

void throw_unhandled(const char* what, int value) { fail("there is no ", what, " with the value ", value); }

void refuse_dtype(DType dtype, const char* wanted) { fail("this kernel needs ", wanted, ", got ", dtype); }

int64_t checked_axis(std::string_view op, int64_t axis, int64_t rank) {
  require(rank > 0, op, ": a tensor of rank 0 has no axis ", axis);
  require(axis >= -rank && axis < rank, op, ": axis ", axis, " is out of range; use ", -rank, " to ", rank - 1);
  return axis < 0 ? axis + rank : axis;
}

Shape expand_sizes(std::string_view op, std::string_view name, const Ints& given, int64_t count, int64_t least) {
  Shape sizes = expand_option(op, name, given, count);
  for (const int64_t size : sizes) {
    require(size >= least, op, ": ", name, " must be at least ", least, ", got ", sizes);
    require(size <= max_extent, op, ": ", name, " ", sizes, " is too large");
  }
  return sizes;
}

}  // namespace hem::detail
