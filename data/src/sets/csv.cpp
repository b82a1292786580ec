// CSV is text with one row on each line and a separator between cells. A cell in double quotes may contain separators
// and line ends, and two quotes inside it stand for one. The reader goes through the file with a buffer of fixed size
// and keeps only the current row: the text of its cells in one string, and where each cell ends.

#include "data/src/sets/csv.hpp"

#include <charconv>
#include <cmath>

#include "data/src/text.hpp"

namespace hem::detail {
namespace {

using io::require_of;

constexpr int64_t buffer_bytes = 1 << 16;
constexpr std::size_t max_row_bytes = std::size_t{1} << 25;
constexpr std::size_t max_columns = std::size_t{1} << 21;

}  // namespace

CsvReader::CsvReader(const std::filesystem::path& path, char separator)
    : path_(path), file_(path), separator_(separator) {
  refill();
  require_of(path, !buffer_.starts_with("\xff\xfe") && !buffer_.starts_with("\xfe\xff"),
             "the text is UTF-16; save it as UTF-8");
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
  buffer_.resize(std::min(buffer_bytes, file_.size() - offset_));
  file_.read(buffer_.data(), offset_, std::ssize(buffer_));
  offset_ += std::ssize(buffer_);
  place_ = 0;
  return !buffer_.empty();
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
    if (letter == separator_) {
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
    std::size_t start = 0;
    for (const std::size_t end : cell_ends_) {
      cells_.push_back(trimmed({row_.data() + start, end - start}));
      start = end;
    }
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }
  return !cells_.empty();
}

char find_separator(const std::filesystem::path& path) {
  constexpr int sampled_rows = 16;
  char best = ',';
  std::size_t best_score = 0;
  for (const char separator : {',', ';', '\t'}) {
    CsvReader reader(path, separator);
    for (int row = 0; row < sampled_rows && reader.next(); ++row) {
      // In a file with decimal commas, a row has about as many commas as true separators, so the other separators count
      // triple.
      const std::size_t score = (reader.cells().size() - 1) * (separator == ',' ? 1 : 3);
      if (score <= best_score) continue;
      best = separator;
      best_score = score;
    }
  }
  return best;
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
