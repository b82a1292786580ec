// Usage: run_if_present (cuda | INSTRUCTION_SET) PROGRAM [ARGUMENTS]
// Exits with CTest's code for a skipped test where the hardware is absent.

#include <unistd.h>

#include <algorithm>
#include <hem/cpu.hpp>
#include <hem/device.hpp>
#include <iostream>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  if (argc < 3) return 2;
  const std::string wanted = argv[1];
  if (wanted == "cuda" ? hem::cuda_device_count() == 0 : std::ranges::count(hem::instruction_sets(), wanted) == 0) {
    std::cout << "skipped: there is no " << wanted << " here\n";
    return skipped;
  }
  execv(argv[2], argv + 2);
  std::cerr << "cannot run " << argv[2] << '\n';
  return 1;
}
