#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/src/file.hpp"

namespace hem::detail {

struct CsvFile {
  std::filesystem::path path;
  std::string encoding;  // as iconv names it; empty for UTF-8
  char separator = ',';  // a space stands for any number of them
};

// Streams the rows of delimited text, with RFC 4180's quotes and any line ends.
class CsvReader {
 public:
  explicit CsvReader(const CsvFile& file);

  // Moves to the next row that has anything in it. False at the end of the file.
  bool next();
  // The row's cells up to the last that is not empty, without quotes or the spaces around them.
  const std::vector<std::string_view>& cells() const { return cells_; }
  // The cell's value; throws unless it is a finite number that has one reading.
  double number(int64_t column) const;

  // Throws with the row's line, and the column if there is one. `column` counts from 0, and the message from 1.
  [[noreturn]] void fail(std::optional<int64_t> column, const std::string& cause) const;

 private:
  static constexpr int end_of_file = -1;

  int peek() { return place_ < buffer_.size() || refill() ? static_cast<unsigned char>(buffer_[place_]) : end_of_file; }
  bool refill();
  int64_t convert_buffer();
  void read_quoted();
  void read_row();

  std::filesystem::path path_;
  io::InputFile file_;
  char separator_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string buffer_;
  std::size_t place_ = 0;  // in the buffer
  int64_t offset_ = 0;     // of the buffer's end in the file
  int64_t line_ = 1;
  int64_t row_line_ = 1;
  bool is_at_top_ = true;  // no row but comments has been read
  std::string row_;
  std::vector<std::size_t> cell_ends_;
  std::vector<std::string_view> cells_;
};

// A finite number with a decimal point or comma, whatever the locale.
std::optional<double> parse_number(std::string_view cell);

}  // namespace hem::detail
