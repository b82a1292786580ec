// CSV is text with one row on each line and a separator between cells. A cell in double quotes may contain separators
// and line ends, and two quotes inside it stand for one. The reader goes through the file with a buffer of fixed size
// and keeps only the current row: the text of its cells in one string, and where each cell ends.

#include "data/src/sets/csv.hpp"

#include <iconv.h>

#include <charconv>
#include <cmath>

#include "data/src/text.hpp"

namespace hem::detail {
namespace {

constexpr int64_t buffer_bytes = 1 << 16;
constexpr std::size_t max_row_bytes = std::size_t{1} << 25;
constexpr std::size_t max_columns = std::size_t{1} << 21;

// Whether a cell such as "1,234" could mean 1234 as well as 1.234.
bool may_group_thousands(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  return cell.size() >= 5 && cell.size() <= 7 && cell[cell.size() - 4] == ',' && cell[0] != '0' && is_digit(cell[0]) &&
         std::ranges::all_of(cell.substr(cell.size() - 3), is_digit);
}

}  // namespace

CsvReader::CsvReader(const CsvFile& file)
    : path_(file.path), file_(file.path), separator_(file.separator), converter_(nullptr, iconv_close) {
  if (!file.encoding.empty()) {
    iconv_t converter = iconv_open("UTF-8", file.encoding.c_str());
    io::require_of(path_, reinterpret_cast<std::intptr_t>(converter) != -1, "the encoding option's ",
                   io::Quoted{file.encoding}, " is not a name that iconv knows");
    converter_.reset(converter);
  }
  refill();
  if (buffer_.starts_with(byte_order_mark)) place_ = byte_order_mark.size();
}

void CsvReader::fail(std::optional<int64_t> column, const std::string& cause) const {
  detail::fail(path_.string(), ": line ", row_line_, column ? text(", column ", *column + 1) : "", ": ", cause);
}

// Reads the next part of the file into the buffer. The limit on a row's length is checked here rather than for each
// letter, since a row grows by at most one buffer between two calls.
bool CsvReader::refill() {
  if (row_.size() > max_row_bytes)
    fail(std::ssize(cell_ends_),
         text("the row is longer than the limit of ", max_row_bytes, " bytes; is a quote left open?"));
  do {
    buffer_ = file_.read_text(offset_, std::min(buffer_bytes, file_.size() - offset_));
    offset_ += converter_ && !buffer_.empty() ? convert_buffer() : std::ssize(buffer_);
  } while (buffer_.empty() && offset_ < file_.size());
  place_ = 0;
  return !buffer_.empty();
}

// Turns as much of the buffer as is valid into UTF-8, and returns how many bytes that was. The rest is read again.
int64_t CsvReader::convert_buffer() {
  std::string converted(4 * buffer_.size(), '\0');
  char *from = buffer_.data(), *to = converted.data();
  std::size_t from_left = buffer_.size(), to_left = converted.size();
  iconv(converter_.get(), &from, &from_left, &to, &to_left);
  const int64_t used = from - buffer_.data();
  if (used == 0) fail({}, text("byte ", offset_, " does not fit the encoding option"));
  buffer_.assign(converted.data(), to);
  return used;
}

void CsvReader::read_quoted() {
  while (true) {
    const int letter = peek();
    if (letter == end_of_file) fail(std::ssize(cell_ends_), "truncated: a quote is never closed");
    ++place_;
    if (letter == '"') {
      if (peek() != '"') return;
      ++place_;
    }
    if (letter == '\n' || (letter == '\r' && peek() != '\n')) ++line_;
    row_ += static_cast<char>(letter);
  }
}

void CsvReader::read_row() {
  row_.clear();
  cell_ends_.clear();
  row_line_ = line_;
  bool in_text = false;  // where a quote is an ordinary letter
  for (int letter = peek(); letter != end_of_file; letter = peek()) {
    ++place_;
    if (letter == separator_ && (in_text || separator_ != ' ')) {
      cell_ends_.push_back(row_.size());
      if (cell_ends_.size() >= max_columns)
        fail({}, text("the row has more than the limit of ", max_columns, " columns"));
      in_text = false;
    } else if (letter == '\n' || letter == '\r') {
      if (letter == '\r' && peek() == '\n') ++place_;
      ++line_;
      break;
    } else if (letter == '"' && !in_text) {
      read_quoted();
      in_text = true;
    } else if (in_text || letter != ' ') {
      row_ += static_cast<char>(letter);
      in_text = true;
    }
  }
  cell_ends_.push_back(row_.size());
}

bool CsvReader::next() {
  cells_.clear();
  while (cells_.empty() && peek() != end_of_file) {
    read_row();
    // numpy.savetxt marks the rows of its header as comments.
    const std::string_view first(row_.data(), cell_ends_.front());
    const bool is_marked = is_at_top_ && (separator_ == ' ' ? first == "#" : first.starts_with("# "));
    is_at_top_ = is_marked || (is_at_top_ && row_.empty());
    std::size_t start = 0;
    for (const std::size_t end : cell_ends_) {
      cells_.push_back(trimmed({row_.data() + start, end - start}));
      start = end;
    }
    if (is_marked) cells_.front() = trimmed(cells_.front().substr(1));
    if (is_marked && separator_ == ' ') cells_.erase(cells_.begin());
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }
  return !cells_.empty();
}

double CsvReader::number(int64_t column) const {
  const std::string_view cell = cells_[column];
  const std::optional<double> value = parse_number(cell);
  if (!value) fail(column, cell.empty() ? "the value is missing" : text(io::Quoted{cell}, " is not a finite number"));
  // Decimal commas are why a file has semicolons.
  if (separator_ != ';' && may_group_thousands(cell)) {
    fail(column, text(io::Quoted{cell},
                      " could have a decimal comma or a thousands separator; write it with a point or neither"));
  }
  return *value;
}

std::optional<double> parse_number(std::string_view cell) {
  // Most pixels are short runs of digits.
  if (!cell.empty() && cell.size() <= 9 && std::ranges::all_of(cell, is_digit)) {
    int whole = 0;
    for (const char digit : cell) whole = whole * 10 + (digit - '0');
    return whole;
  }
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  std::string with_point;
  if (const std::size_t comma = cell.find(','); comma != std::string_view::npos) {
    with_point = cell;
    with_point[comma] = '.';
    cell = with_point;
  }
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace hem::detail
