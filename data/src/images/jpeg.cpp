// A JPEG file is a series of marked segments: tables, perhaps EXIF data, a header with the size and the components, and
// one or more scans of compressed blocks of 8 x 8 values. A progressive file refines the whole image in each scan.
// libjpeg decodes rows of interleaved grey, RGB or CMYK values, and each row is spread over the result's three planes.

#include "data/src/images/codecs.hpp"

#ifdef HEM_HAS_JPEG

// jerror.h lists some messages only if jpeglib.h came first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "data/src/images/exif.hpp"

namespace hem::detail {
namespace {

using io::require_of;

// Each scan of a progressive file is a pass over the whole image. Encoders write about ten.
constexpr int max_scans = 500;
constexpr int written_quality = 95;

// A compressor or decompressor that prints nothing, and whose failures come back to `attempt`.
template <class Info>
class Codec {
 public:
  Codec() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&info)); }

  // libjpeg leaves a failed call by longjmp, so `steps` must own nothing that has a destructor.
  template <class Steps>
  bool attempt(const Steps& steps) {
    if (setjmp(failure_) != 0) return false;
    steps();
    return true;
  }

  Info info{};
  std::array<char, JMSG_LENGTH_MAX> cause{};

 private:
  static void on_error(j_common_ptr common) {
    auto* codec = static_cast<Codec*>(common->client_data);
    common->err->format_message(common, codec->cause.data());
    std::longjmp(codec->failure_, 1);
  }

  // After most warnings libjpeg would make up the missing pixels, so they count as errors. The few that are let through
  // are quirks of cameras and editors.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                          code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(common);
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
};

void limit_scans(j_common_ptr common) {
  if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > max_scans)
    ERREXIT1(common, JERR_BAD_SCAN_SCRIPT, max_scans + 1);
}

int orientation_of(const jpeg_decompress_struct& info) {
  constexpr std::size_t prefix = 6;
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    if (marker->data_length >= prefix && std::memcmp(marker->data, "Exif\0", prefix) == 0)
      return exif_orientation({marker->data, marker->data_length});
  }
  return 1;
}

// The fewest bytes that a file of this image can have: Huffman coding spends at least one bit on each block.
int64_t least_bytes(const jpeg_decompress_struct& info) {
  int64_t blocks = 0;
  for (int index = 0; index < info.num_components; ++index)
    blocks += int64_t{info.comp_info[index].width_in_blocks} * info.comp_info[index].height_in_blocks;
  return blocks / 8;
}

// Whether the scans that were read give every component in full. Within a scan, libjpeg tells when Huffman codes are
// missing, but not when arithmetic ones are.
bool has_all_scans(const jpeg_decompress_struct& info) {
  for (int index = 0; index < info.num_components; ++index) {
    if (info.comp_info[index].quant_table == nullptr) return false;
    const auto is_final = [](int missing_bits) { return missing_bits == 0; };
    if (info.coef_bits != nullptr && !std::ranges::all_of(info.coef_bits[index], is_final)) return false;
  }
  return info.arith_code == FALSE;
}

// These four spread a decoded row over the planes, which lie `plane` bytes apart.
void store_greys(const std::uint8_t* row, std::uint8_t* red, int64_t plane, int64_t width) {
  for (int64_t channel = 0; channel < 3; ++channel) std::copy_n(row, width, red + channel * plane);
}

void store_colours(const std::uint8_t* row, std::uint8_t* red, int64_t plane, int64_t width) {
  for (int64_t channel = 0; channel < 3; ++channel) {
    for (int64_t x = 0; x < width; ++x) red[channel * plane + x] = row[3 * x + channel];
  }
}

// RGB and a spare byte, which libjpeg-turbo offers. Compilers vectorise a loop over whole words.
[[maybe_unused]] void store_words(const std::uint8_t* row, std::uint8_t* red, int64_t plane, int64_t width) {
  for (int64_t channel = 0; channel < 3; ++channel) {
    for (int64_t x = 0; x < width; ++x) {
      std::uint32_t word = 0;
      std::memcpy(&word, row + 4 * x, sizeof(word));
      red[channel * plane + x] = static_cast<std::uint8_t>(word >> (8 * channel));
    }
  }
}

// Adobe's CMYK is stored inverted, as the light that each ink lets through.
void store_inks(const std::uint8_t* row, std::uint8_t* red, int64_t plane, int64_t width) {
  for (int64_t channel = 0; channel < 3; ++channel) {
    for (int64_t x = 0; x < width; ++x)
      red[channel * plane + x] = static_cast<std::uint8_t>((row[4 * x + channel] * row[4 * x + 3] + 127) / 255);
  }
}

// Reads more of the file at a time than libjpeg's own source, whose 4 KB are too few for libjpeg-turbo to use its fast
// Huffman decoder. At the end of the file it supplies the end marker, which some cameras leave out.
struct FileSource : jpeg_source_mgr {
  explicit FileSource(std::FILE* from) : jpeg_source_mgr{}, file(from) {
    init_source = term_source = [](j_decompress_ptr) {};
    fill_input_buffer = refill;
    skip_input_data = skip;
    resync_to_restart = jpeg_resync_to_restart;
  }

  static boolean refill(j_decompress_ptr info) {
    auto& source = *static_cast<FileSource*>(info->src);
    source.next_input_byte = source.buffer.data();
    source.bytes_in_buffer = std::fread(source.buffer.data(), 1, source.buffer.size(), source.file);
    if (source.bytes_in_buffer > 0) return TRUE;
    if (std::exchange(source.ran_out, true)) ERREXIT(info, JWRN_JPEG_EOF);
    source.buffer[0] = 0xFF;
    source.buffer[1] = JPEG_EOI;
    source.bytes_in_buffer = 2;
    return TRUE;
  }

  static void skip(j_decompress_ptr info, long count) {
    for (auto left = static_cast<std::size_t>(std::max(count, 0L)); left > 0;) {
      if (info->src->bytes_in_buffer == 0) refill(info);
      const std::size_t skipped = std::min(left, info->src->bytes_in_buffer);
      info->src->next_input_byte += skipped;
      info->src->bytes_in_buffer -= skipped;
      left -= skipped;
    }
  }

  std::FILE* file;
  bool ran_out = false;
  std::vector<JOCTET> buffer = std::vector<JOCTET>(1 << 16);
};

// A stream that collects what is written to it.
struct MemoryStream {
  MemoryStream() = default;
  MemoryStream(const MemoryStream&) = delete;
  MemoryStream& operator=(const MemoryStream&) = delete;
  ~MemoryStream() {
    file.reset();
    std::free(bytes);
  }

  char* bytes = nullptr;
  std::size_t size = 0;
  std::unique_ptr<std::FILE, io::FileCloser> file{open_memstream(&bytes, &size)};
};

}  // namespace

DecodedImage read_jpeg(const ImageSource& source) {
  const std::filesystem::path& path = source.path;
  FileSource bytes(source.file.get());
  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  Codec<jpeg_decompress_struct> codec;
  jpeg_decompress_struct& info = codec.info;
  const auto call = [&](const auto& steps) {
    if (codec.attempt(steps)) return;
    require_of(path, info.input_scan_number <= max_scans, "it has more than the limit of ", max_scans, " scans");
    source.fail("JPEG", bytes.ran_out, codec.cause.data());
  };

  call([&] {
    jpeg_create_decompress(&info);
    info.progress = &progress;
    info.src = &bytes;
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
  });
  const int64_t height = info.image_height, width = info.image_width, components = info.num_components;
  require_of(path, components == 1 || components == 3 || components == 4, "it has ", components,
             " components, and is neither grey, RGB nor CMYK");
  source.check_size(height, width, least_bytes(info));
  const int orientation = orientation_of(info);

  auto* store_row = components == 1 ? store_greys : components == 3 ? store_colours : store_inks;
#ifdef JCS_EXTENSIONS
  if (info.out_color_space == JCS_RGB) {
    info.out_color_space = JCS_EXT_RGBX;
    store_row = store_words;
  }
#endif
  call([&] { jpeg_start_decompress(&info); });
  const Array planes = Array::empty({3, height, width}, DType::UInt8);
  std::vector<std::uint8_t> row(width * info.output_components);
  for (int64_t y = 0; y < height; ++y) {
    JSAMPROW target = row.data();
    call([&] { jpeg_read_scanlines(&info, &target, 1); });
    store_row(row.data(), planes.data<std::uint8_t>() + y * width, height * width, width);
  }
  if (bytes.ran_out && !has_all_scans(info)) source.fail("JPEG", true, "");
  return {.planes = planes, .orientation = orientation};
}

void write_jpeg(const Array& pixels, const std::filesystem::path& path) {
  MemoryStream encoded;
  require_of(path, encoded.file != nullptr, "cannot write: out of memory");
  Codec<jpeg_compress_struct> codec;
  jpeg_compress_struct& info = codec.info;
  const bool written = codec.attempt([&] {
    jpeg_create_compress(&info);
    jpeg_stdio_dest(&info, encoded.file.get());
    info.image_height = static_cast<JDIMENSION>(pixels.shape[0]);
    info.image_width = static_cast<JDIMENSION>(pixels.shape[1]);
    info.input_components = static_cast<int>(pixels.shape[2]);
    info.in_color_space = pixels.shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, written_quality, TRUE);
    jpeg_start_compress(&info, TRUE);
    for (int64_t y = 0; y < pixels.shape[0]; ++y) {
      JSAMPROW row = pixels.data<JSAMPLE>() + y * pixels.shape[1] * pixels.shape[2];
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  require_of(path, written, "cannot write: ", std::string_view(codec.cause.data()));
  io::ReplacingFile file(path);
  file.write(encoded.bytes, static_cast<int64_t>(encoded.size));
  file.commit();
}

}  // namespace hem::detail

#else

namespace hem::detail {

DecodedImage read_jpeg(const ImageSource& source) { fail_without_library(source.path, "libjpeg", "libjpeg-dev"); }
void write_jpeg(const Array&, const std::filesystem::path& path) {
  fail_without_library(path, "libjpeg", "libjpeg-dev");
}

}  // namespace hem::detail

#endif
