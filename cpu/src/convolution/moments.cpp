#include "cpu/src/convolution/moments.hpp"

#include <vector>

#include "cpu/src/simd/normalization_kernels.hpp"

namespace hem::detail::cpu {
namespace {

bool repays_measuring(const Array& out, int64_t parts) {
  constexpr int64_t least_bytes = 2 << 20;
  constexpr int64_t least_part_pixels = 24;
  return out.bytes() >= least_bytes && out.numel() >= parts * least_part_pixels * out.shape[1];
}

}  // namespace

template <class T>
PartMoments<T>::PartMoments(ChannelMoments* moments, const Array& out, int64_t parts)
    : moments_(repays_measuring(out, parts) ? moments : nullptr),
      out_(out),
      parts_(is_wanted() ? parts : 0),
      rows_(parts_ * RowCount * out.shape[1]),
      pixels_(parts_) {}

template <class T>
void PartMoments<T>::measure(int64_t part, int64_t start, std::span<const int64_t> offsets, int64_t first_channel,
                             int64_t last_channel) const {
  if (!is_wanted()) return;
  if (first_channel == 0) pixels_.data()[part] = std::ssize(offsets);
  normalization_kernels<T>().pixel_moment_sums(
      row(part, Pivot) + first_channel, row(part, Sum) + first_channel, row(part, SquareSum) + first_channel,
      {out_.data<T>() + start + first_channel, offsets.data(), std::ssize(offsets), last_channel - first_channel});
}

template <class T>
void PartMoments<T>::combine() const {
  if (!is_wanted()) return;
  const int64_t channels = out_.shape[1];
  const double share = static_cast<double>(channels) / static_cast<double>(out_.numel());
  std::vector<double> means(channels);
  std::vector<double> variances(channels);
  const auto for_each_part = [&](const auto& body) {
    for (int64_t part = 0; part < parts_; ++part) {
      const auto pixels = static_cast<double>(pixels_.data()[part]);
      const T* pivots = row(part, Pivot);
      const T* sums = row(part, Sum);
      const T* square_sums = row(part, SquareSum);
      for (int64_t c = 0; c < channels; ++c)
        body(c, pixels, double{pivots[c]}, double{sums[c]}, double{square_sums[c]});
    }
  };
  for_each_part(
      [&](int64_t c, double pixels, double pivot, double sum, double) { means[c] += (pixels * pivot + sum) * share; });
  for_each_part([&](int64_t c, double pixels, double pivot, double sum, double square_sum) {
    const double shift = pivot - means[c];
    variances[c] += (square_sum + shift * (2 * sum + pixels * shift)) * share;
  });
  *moments_ = {out_.empty_like({1, channels}), out_.empty_like({1, channels})};
  for (int64_t c = 0; c < channels; ++c) {
    moments_->mean.template data<T>()[c] = static_cast<T>(means[c]);
    moments_->variance.template data<T>()[c] = static_cast<T>(variances[c] < 0 ? 0 : variances[c]);
  }
}

template class PartMoments<float>;
template class PartMoments<double>;

}  // namespace hem::detail::cpu
