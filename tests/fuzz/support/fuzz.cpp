#include "tests/fuzz/fuzz.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "framework/src/backend.hpp"

namespace {

[[noreturn]] void stop(const char* reason) {
  static_cast<void>(std::fprintf(stderr, "fuzz: %s\n", reason));
  std::abort();
}

}  // namespace

// Parsers need memory and no kernels. Blocks of the exact size let ASan see every overrun, and libFuzzer every
// allocation above its limit.
namespace hem::detail {

Storage::Storage(int64_t bytes, Device device)
    : data(bytes == 0 ? nullptr : new std::byte[bytes]), bytes(bytes), device(device) {}
Storage::~Storage() { delete[] data; }

Backend& cpu_backend() { stop("a parser called a kernel, and the fuzzers link none"); }
Backend& cuda_backend(int /*index*/) { stop("a parser asked for a GPU"); }

}  // namespace hem::detail

namespace fuzz {

std::filesystem::path as_file(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("fuzz", MFD_CLOEXEC);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    stop("cannot write the input to a file");
  return "/proc/self/fd/" + std::to_string(file);
}

void check(const hem::detail::Array& array) {
  if (array.numel() == 0) return;
  std::int64_t last = array.offset;
  for (std::int64_t axis = 0; axis < array.rank(); ++axis) {
    if (array.strides[axis] < 0) stop("an array has a negative stride");
    last += (array.shape[axis] - 1) * array.strides[axis];
  }
  if (array.offset < 0 || last < 0 || last >= array.storage->bytes / element_size(array.dtype))
    stop("an array reaches outside its storage");
}

void check(const hem::detail::io::Archive& archive) {
  for (const auto& [name, array] : archive.arrays) check(array);
}

}  // namespace fuzz
