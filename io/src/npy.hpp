#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/src/elements.hpp"
#include "io/src/file.hpp"

namespace hem::detail::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  std::string descr;               // NumPy's name for the dtype
  std::optional<StoredType> type;  // empty where no dtype of hem's can hold the elements
  bool fortran_order = false;
  Shape shape;
  int64_t bytes = 0;  // from the start of the stream to the data
};

// The two steps of `read_npy`. They are apart so that the .npz reader can see the dtype, and skip a member that hem
// cannot hold.
NpyHeader read_npy_header(const ByteStream& stream);
Array read_npy_data(const ByteStream& stream, const NpyHeader& header);

// An array in Fortran order keeps that order, as strides.
Array read_npy(const std::filesystem::path& path);
// NumPy's name for the dtype. Throws for BFloat16, which it lacks.
std::string npy_descr(DType dtype);
// All that comes before row-major data.
std::string make_npy_header(std::string_view descr, const Shape& shape);
// The array may have any strides and device.
void write_npy(const Array& array, const std::filesystem::path& path);

}  // namespace hem::detail::io
