#include "common/wav.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <hem/error.hpp>
#include <sstream>

#include "common/example.hpp"

namespace example {
namespace {

constexpr float full_scale = 32768;

std::uint32_t number_at(std::string_view bytes, std::size_t at, int size) {
  std::uint32_t value = 0;
  for (int i = 0; i < size; ++i) value |= std::uint32_t{static_cast<std::uint8_t>(bytes[at + i])} << (8 * i);
  return value;
}

std::string bytes_of(std::size_t value, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

}  // namespace

Sound read_wav(const std::filesystem::path& path) {
  const auto require = [&](bool holds, const char* problem) {
    if (!holds) throw hem::Error(path.string() + ": " + problem);
  };
  const std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read");
  const std::string content = (std::ostringstream() << file.rdbuf()).str();
  require(content.size() >= 12 && content.starts_with("RIFF") && content.substr(8, 4) == "WAVE", "not a WAV file");

  Sound sound;
  for (std::size_t at = 12;;) {
    require(at + 8 <= content.size(), "truncated: there is no data chunk");
    const std::string name = content.substr(at, 4);
    const std::size_t size = number_at(content, at + 4, 4);
    require(at + 8 + size <= content.size(), "truncated: a chunk runs past the end");
    const std::string_view chunk(content.data() + at + 8, size);
    at += 8 + size + size % 2;
    if (name == "fmt ") {
      require(size >= 16 && number_at(chunk, 0, 2) == 1 && number_at(chunk, 2, 2) == 1 && number_at(chunk, 14, 2) == 16,
              "only mono 16-bit PCM is supported");
      sound.rate = static_cast<int>(number_at(chunk, 4, 4));
    } else if (name == "data") {
      require(sound.rate > 0, "the data comes before a valid format chunk");
      for (std::size_t i = 0; i + 1 < size; i += 2)
        sound.samples.push_back(static_cast<float>(static_cast<std::int16_t>(number_at(chunk, i, 2))) / full_scale);
      return sound;
    }
  }
}

void write_wav(const std::filesystem::path& path, const Sound& sound) {
  std::string data;
  for (const float sample : sound.samples)
    data += bytes_of(std::lround(std::clamp(sample * full_scale, -full_scale, full_scale - 1)), 2);
  const std::size_t rate = sound.rate;
  const std::string format =
      bytes_of(1, 2) + bytes_of(1, 2) + bytes_of(rate, 4) + bytes_of(2 * rate, 4) + bytes_of(2, 2) + bytes_of(16, 2);
  const auto chunk = [](const char* name, const std::string& body) { return name + bytes_of(body.size(), 4) + body; };
  write_file(path, chunk("RIFF", "WAVE" + chunk("fmt ", format) + chunk("data", data)));
}

}  // namespace example
