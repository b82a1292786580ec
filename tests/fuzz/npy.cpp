#include "io/src/npy.hpp"

#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  fuzz::check(hem::detail::io::read_npy(fuzz::as_file(data, size)));
  return 0;
} catch (const hem::Error&) {
  return 0;
}
