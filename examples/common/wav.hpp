#pragma once

#include <filesystem>
#include <vector>

namespace example {

/// Mono sound, with samples from -1 to 1.
struct Sound {
  int rate = 0;
  std::vector<float> samples;
};

/// Both take mono 16-bit PCM only.
Sound read_wav(const std::filesystem::path& path);
void write_wav(const std::filesystem::path& path, const Sound& sound);

}  // namespace example
