#include "data/src/sets/cifar_batch.hpp"
#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  fuzz::check(hem::detail::read_cifar({fuzz::as_file(data, size)}).images);
  return 0;
} catch (const hem::Error&) {
  return 0;
}
