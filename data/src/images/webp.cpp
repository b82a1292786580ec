// WebP, by libwebp. Its decoder of animations takes a still picture for one frame, so it serves both kinds.

#include "data/src/images/codecs.hpp"

#ifdef HEM_HAS_WEBP

#include <webp/demux.h>

#include "data/src/images/exif.hpp"

namespace hem::detail {
namespace {

int orientation_of(const WebPDemuxer* file) {
  WebPChunkIterator exif{};
  const bool has_exif = WebPDemuxGetChunk(file, "EXIF", 1, &exif) != 0;
  const int orientation = has_exif ? exif_orientation({exif.chunk.bytes, exif.chunk.size}) : 1;
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

}  // namespace

DecodedImage read_webp(const ImageSource& source) {
  const std::string bytes = source.all_bytes();
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  WebPBitstreamFeatures header{};
  if (const VP8StatusCode status = WebPGetFeatures(data.bytes, data.size, &header); status != VP8_STATUS_OK)
    source.fail("WebP", status == VP8_STATUS_NOT_ENOUGH_DATA, "libwebp cannot read the header");
  source.check_size(header.height, header.width, 0);

  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  std::uint8_t* rgba = nullptr;
  int time = 0;
  if (WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 || WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0) {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    WebPDemuxDelete(WebPDemuxPartial(&data, &state));
    source.fail("WebP", state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER,
                "libwebp cannot decode the pixels");
  }
  return {.planes = to_planes<4>(rgba, canvas.canvas_height, canvas.canvas_width),
          .orientation = orientation_of(WebPAnimDecoderGetDemuxer(decoder.get()))};
}

}  // namespace hem::detail

#else

namespace hem::detail {

DecodedImage read_webp(const ImageSource& source) { fail_without_library(source.path, "libwebp", "libwebp-dev"); }

}  // namespace hem::detail

#endif
