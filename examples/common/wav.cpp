#include "common/wav.hpp"

#include <sndfile.h>

#include <hem/error.hpp>
#include <memory>
#include <string>

namespace example {
namespace {

namespace fs = std::filesystem;
using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

void require(const fs::path& path, bool holds, const std::string& problem) {
  if (!holds) throw hem::Error(path.string() + ": " + problem);
}

// libsndfile reads what there is of a file that was cut short, so the length that the file states is asked for apart.
bool is_truncated(SNDFILE* file, const SF_INFO& info) {
  SF_CHUNK_INFO data{.id = "data", .id_size = 4, .datalen = 0, .data = nullptr};
  const SF_CHUNK_ITERATOR* const chunk = sf_get_chunk_iterator(file, &data);
  if (chunk == nullptr || sf_get_chunk_size(chunk, &data) != SF_ERR_NO_ERROR) return true;
  return data.datalen / sizeof(short) > static_cast<std::size_t>(info.frames);
}

}  // namespace

Sound read_wav(const fs::path& path) {
  SF_INFO info{};
  const SoundFile file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  const int container = info.format & SF_FORMAT_TYPEMASK;
  require(path, file != nullptr, std::string("not a WAV file that can be read: ") + sf_strerror(nullptr));
  require(path, container == SF_FORMAT_WAV || container == SF_FORMAT_WAVEX, "not a WAV file");
  require(path, info.channels == 1 && (info.format & SF_FORMAT_SUBMASK) == SF_FORMAT_PCM_16,
          "only mono 16-bit PCM is supported");
  require(path, !is_truncated(file.get(), info), "truncated: the data runs past the end");
  Sound sound{.rate = info.samplerate, .samples = std::vector<float>(info.frames)};
  require(path, sf_read_float(file.get(), sound.samples.data(), info.frames) == info.frames, "cannot read the samples");
  return sound;
}

void write_wav(const fs::path& path, const Sound& sound) {
  // An earlier run's file is replaced only by a whole one.
  const fs::path partial = path.string() + ".partial";
  SF_INFO info{};
  info.samplerate = sound.rate;
  info.channels = 1;
  info.format = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
  SoundFile file(sf_open(partial.c_str(), SFM_WRITE, &info), sf_close);
  require(path, file != nullptr, std::string("cannot write: ") + sf_strerror(nullptr));
  sf_command(file.get(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
  const sf_count_t count = std::ssize(sound.samples);
  const bool is_whole = sf_write_float(file.get(), sound.samples.data(), count) == count;
  const std::string cause = sf_strerror(file.get());
  file.reset();
  std::error_code error;
  if (is_whole) fs::rename(partial, path, error);
  if (is_whole && !error) return;
  const std::string problem = "cannot write: " + (is_whole ? error.message() : cause);
  fs::remove(partial, error);
  require(path, false, problem);
}

}  // namespace example
