// PyTorch's pickle without the zip, whose checksums would turn most mutations away.

#include "io/src/torch_search.hpp"
#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  hem::detail::io::find_torch_tensors(hem::detail::io::Pickle(std::string(data, data + size)));
  return 0;
} catch (const hem::Error&) {
  return 0;
}
