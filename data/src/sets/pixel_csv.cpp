// A pixel CSV file has one grey square image in each row, with a column for each pixel and usually one for the label.
// Title rows and a header may come above the table, index columns before the pixels, and columns of notes beside them.
// Nothing marks these, so find_layout infers them from the first rows: from the header's names if there is one, and
// from the rule that the number of pixels is a square. The table is then read twice. The first pass counts the rows and
// finds the dtype and the class names, so that the second can write straight into arrays of the final size.

#include "data/src/sets/pixel_csv.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <span>

#include "data/src/sets/csv.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using io::require_of;
using Cells = std::vector<std::string_view>;
using Names = std::span<const std::string_view>;

// In order of preference.
constexpr std::array<std::string_view, 7> label_names{"label", "labels", "class", "target", "category", "digit", "y"};
constexpr std::array<std::string_view, 5> index_names{"", "unnamed: 0", "index", "id", "imageid"};
constexpr std::array<std::string_view, 7> missing_marks{"na", "n/a", "nan", "inf", "null", "?", "-"};
constexpr int64_t max_title_rows = 15;
constexpr int64_t no_column = -1;

bool is_one_of(std::string_view cell, Names names) { return std::ranges::find(names, lower_case(cell)) != names.end(); }
bool is_text(std::string_view cell) { return !cell.empty() && !parse_number(cell); }
bool is_spreadsheet_error(std::string_view cell) {
  return cell.starts_with('#') && cell.find_first_of("/!?") != std::string_view::npos;
}
std::string_view before_digits(std::string_view name) { return name.substr(0, name.find_first_of("0123456789")); }
int64_t count_filled(const Cells& cells) { return std::ssize(cells) - std::ranges::count(cells, std::string_view()); }

std::string quoted_cell(std::string_view cell) {
  constexpr std::size_t longest = 40;
  std::string start(cell.substr(0, longest));
  std::ranges::replace_if(start, [](unsigned char letter) { return letter < ' '; }, '?');
  return '"' + start + (cell.size() > longest ? "...\"" : "\"");
}

// The side of a square of that many pixels, or 0.
int64_t square_side(int64_t pixels) {
  const auto side = static_cast<int64_t>(std::sqrt(std::max<int64_t>(pixels, 0)));
  return side * side == pixels ? side : 0;
}

bool is_header(const Cells& cells) {
  if (std::ranges::count_if(cells, is_text) * 2 > std::ssize(cells)) return true;
  // pandas names unnamed columns 0, 1, 2 and so on, so a row of consecutive numbers may be a header too. In a small
  // picture such a row could be pixels, so a short one also needs a known name at either end.
  const std::optional<double> start = cells.size() > 3 ? parse_number(cells[2]) : std::nullopt;
  if (!start || *start > 3) return false;
  for (std::size_t column = 3; column + 1 < cells.size(); ++column) {
    if (parse_number(cells[column]) != *start + static_cast<double>(column - 2)) return false;
  }
  return cells.size() >= 64 || is_one_of(cells.front(), index_names) || is_one_of(cells.front(), label_names) ||
         is_one_of(cells.back(), label_names);
}

struct TableLayout {
  char separator = ',';
  int64_t leading_rows = 0;  // titles and the header
  int64_t columns = 0;
  int64_t least_columns = 0;  // a row may end early, where only notes follow
  int64_t index_columns = 0;
  bool unnamed_index = false;  // an index column without a header, which must hold 0, 1, 2 and so on
  int64_t label = no_column;
  std::vector<int64_t> pixels = {};  // their columns, in row-major order
};

int64_t find_label(const CsvReader& header, int64_t first) {
  const Cells& cells = header.cells();
  for (const std::string_view name : label_names) {
    const auto has_name = [&](std::string_view cell) { return lower_case(cell) == name; };
    const auto found = std::ranges::find_if(cells, has_name);
    if (found == cells.end()) continue;
    if (const auto other = std::find_if(found + 1, cells.end(), has_name); other != cells.end())
      header.fail(other - cells.begin(), "a second column is named " + quoted_cell(*other));
    return found - cells.begin();
  }
  const int64_t count = std::ssize(cells) - first;
  if (count < 2 || square_side(count - 1) == 0) return no_column;
  // No column has a label's usual name, but there is one more than a square needs. The label is the first, unless the
  // last is the one whose name stands out, as in "pixel0, pixel1, ..., letter".
  const bool is_last = before_digits(cells[first]) == before_digits(cells[first + 1]) &&
                       before_digits(cells[first]) != before_digits(cells.back());
  return is_last ? std::ssize(cells) - 1 : first;
}

// If the pixel columns have numbered names such as "pixel7", sorts them by number. Columns with other names are dropped
// as notes, if that is what makes the number of pixels a square.
void follow_numbered_names(const Cells& header, TableLayout& layout) {
  if (layout.pixels.empty()) return;
  const std::string_view prefix = before_digits(header[layout.pixels[layout.pixels.size() / 2]]);
  std::vector<std::pair<double, int64_t>> numbered;
  for (const int64_t column : layout.pixels) {
    if (before_digits(header[column]) != prefix) continue;
    if (const auto number = parse_number(header[column].substr(prefix.size()))) numbered.emplace_back(*number, column);
  }
  const bool rest_are_notes = layout.label != no_column && numbered.size() * 2 > layout.pixels.size() &&
                              square_side(std::ssize(numbered)) != 0 && square_side(std::ssize(layout.pixels)) == 0;
  if (numbered.size() != layout.pixels.size() && !rest_are_notes) return;
  std::ranges::sort(numbered);
  layout.pixels.clear();
  for (const auto& [number, column] : numbered) layout.pixels.push_back(column);
}

TableLayout find_layout(const fs::path& path) {
  TableLayout layout{.separator = find_separator(path)};
  int64_t widest = 0;
  CsvReader sample(path, layout.separator);
  for (int64_t row = 0; row <= max_title_rows && sample.next(); ++row)
    widest = std::max(widest, count_filled(sample.cells()));
  require_of(path, widest > 0, "there are no rows");

  CsvReader reader(path, layout.separator);
  const Cells& cells = reader.cells();
  // A title is text alone, and much narrower than the table.
  while (reader.next() && count_filled(cells) * 2 <= widest &&
         std::ranges::count_if(cells, is_text) == count_filled(cells))
    ++layout.leading_rows;
  layout.columns = std::ssize(cells);
  if (layout.columns < 2)
    reader.fail({}, "not a table of pixels: there are no commas, semicolons or tabs between values");

  const bool has_header = is_header(cells);
  if (has_header) {
    ++layout.leading_rows;
    while (layout.index_columns < layout.columns && is_one_of(cells[layout.index_columns], index_names))
      ++layout.index_columns;
    layout.label = find_label(reader, layout.index_columns);
  } else if (square_side(layout.columns - 1) != 0) {
    layout.label = 0;
  } else if (square_side(layout.columns - 2) > 1 && cells[0] == "0") {
    layout.unnamed_index = true;
    layout.index_columns = layout.label = 1;
  }
  for (int64_t column = layout.index_columns; column < layout.columns; ++column) {
    if (column != layout.label) layout.pixels.push_back(column);
  }
  if (has_header) follow_numbered_names(cells, layout);
  layout.least_columns = layout.label + 1;
  for (const int64_t column : layout.pixels) layout.least_columns = std::max(layout.least_columns, column + 1);
  if (const int64_t pixels = std::ssize(layout.pixels); square_side(pixels) == 0) {
    reader.fail({},
                text("the row has ", layout.columns, " columns, and its ", pixels, " pixels are not a square number",
                     layout.label == no_column ? ", with or without a label" : "",
                     "; each row must be one grey square, such as 784 pixels for 28 x 28"));
  }
  return layout;
}

// Calls `visit` with the reader at each row of the table.
template <class Visit>
void for_each_row(const fs::path& path, const TableLayout& layout, const Visit& visit) {
  CsvReader reader(path, layout.separator);
  for (int64_t row = -layout.leading_rows; reader.next(); ++row) {
    if (row < 0) continue;
    const int64_t columns = std::ssize(reader.cells());
    if (columns < layout.least_columns || columns > layout.columns)
      reader.fail(std::min(columns, layout.columns),
                  text("the row has ", columns, " columns, and the table has ", layout.columns));
    if (layout.unnamed_index && parse_number(reader.cells()[0]) != static_cast<double>(row))
      reader.fail(
          0, "two columns are not pixels, and the first does not count the rows; add a header that names the label");
    visit(reader);
  }
}

// Whether a cell such as "1,234" could mean 1234 as well as 1.234. In a file separated by semicolons it is taken for a
// decimal comma, since that is why such files use semicolons.
bool may_group_thousands(std::string_view cell, char separator) {
  return cell.size() >= 5 && cell.size() <= 7 && cell[cell.size() - 4] == ',' && cell[0] != '0' && is_digit(cell[0]) &&
         std::ranges::all_of(cell.substr(cell.size() - 3), is_digit) && separator != ';';
}

template <class Visit>
void for_each_pixel(const CsvReader& reader, const TableLayout& layout, const Visit& visit) {
  for (const int64_t column : layout.pixels) {
    const std::string_view cell = reader.cells()[column];
    const std::optional<double> value = parse_number(cell);
    if (!value)
      reader.fail(column, cell.empty() ? "the pixel is missing" : quoted_cell(cell) + " is not a finite number");
    if (std::abs(*value) > std::numeric_limits<float>::max())
      reader.fail(column, quoted_cell(cell) + " is too large for float32");
    if (may_group_thousands(cell, reader.separator()))
      reader.fail(column, quoted_cell(cell) +
                              " could have a decimal comma or a thousands separator; write it with a point or neither");
    visit(*value);
  }
}

// Gathers the distinct labels, to tell whether they are numbers or names.
class LabelSurvey {
 public:
  void add(const CsvReader& reader, int64_t column) {
    const std::string_view cell = reader.cells()[column];
    if (cell.empty()) reader.fail(column, "the label is missing");
    const bool repeats = distinct_.contains(cell);
    if (!repeats) distinct_.emplace(cell);
    if (std::ssize(distinct_) > max_classes)
      reader.fail(column, text("there are more than the limit of ", max_classes, " classes"));
    if (parse_number(cell)) {
      ++numbers_;
    } else if (!is_one_of(cell, missing_marks) && !is_spreadsheet_error(cell)) {
      ++words_;
      word_repeats_ = word_repeats_ || repeats;
    }
  }

  // The sorted class names, or none if the labels are numbers. They are names if a word occurs twice, or if there are
  // words and at least as many as numbers: a single typo among numbers must be reported, not turn them all into names.
  std::vector<std::string> names() const {
    if (!word_repeats_ && (words_ == 0 || words_ < numbers_)) return {};
    return {distinct_.begin(), distinct_.end()};
  }

 private:
  std::set<std::string, std::less<>> distinct_;
  int64_t numbers_ = 0;
  int64_t words_ = 0;
  bool word_repeats_ = false;
};

int64_t label_of(const CsvReader& reader, int64_t column, const std::vector<std::string>& sorted_names) {
  const std::string_view cell = reader.cells()[column];
  if (!sorted_names.empty()) {
    const auto found = std::lower_bound(sorted_names.begin(), sorted_names.end(), cell);
    if (found == sorted_names.end() || *found != cell)
      reader.fail(column, "the training split has no class " + quoted_cell(cell));
    return found - sorted_names.begin();
  }
  const double number = parse_number(cell).value_or(-1);
  if (number < 0 || number >= max_classes || number != std::floor(number) ||
      (number > 0 && may_group_thousands(cell, reader.separator())))
    reader.fail(column,
                text("the label ", quoted_cell(cell), " is not a plain whole number from 0 to ", max_classes - 1));
  return static_cast<int64_t>(number);
}

template <class T>
void read_rows(const LabelledImages& set, const fs::path& path, const TableLayout& layout) {
  T* pixel = set.images.data<T>();
  int64_t row = 0;
  for_each_row(path, layout, [&](const CsvReader& reader) {
    require_of(path, row < set.images.shape[0], "the file changed while it was read");
    if (layout.label != no_column) set.labels.data<int64_t>()[row] = label_of(reader, layout.label, set.class_names);
    for_each_pixel(reader, layout, [&](double value) { *pixel++ = static_cast<T>(value); });
    ++row;
  });
  require_of(path, row == set.images.shape[0], "the file changed while it was read");
}

}  // namespace

LabelledImages read_pixel_csv(const fs::path& path, const std::vector<std::string>& class_names) {
  const TableLayout layout = find_layout(path);
  const bool has_labels = layout.label != no_column;
  LabelSurvey labels;
  int64_t rows = 0;
  bool all_bytes = true;
  for_each_row(path, layout, [&](const CsvReader& reader) {
    ++rows;
    if (has_labels) labels.add(reader, layout.label);
    for_each_pixel(reader, layout, [&](double value) {
      all_bytes = all_bytes && value >= 0 && value <= 255 && value == static_cast<int>(value);
    });
  });
  require_of(path, rows > 0, "there are no rows below the header");

  const int64_t side = square_side(std::ssize(layout.pixels));
  LabelledImages set{Array::empty({rows, 1, side, side}, all_bytes ? DType::UInt8 : DType::Float32),
                     has_labels ? Array::empty({rows}, DType::Int64) : Array(),
                     class_names.empty() ? labels.names() : class_names};
  if (all_bytes) {
    read_rows<std::uint8_t>(set, path, layout);
  } else {
    read_rows<float>(set, path, layout);
  }
  return set;
}

std::vector<std::string> read_pixel_csv_names(const fs::path& path) {
  const TableLayout layout = find_layout(path);
  LabelSurvey labels;
  if (layout.label != no_column)
    for_each_row(path, layout, [&](const CsvReader& reader) { labels.add(reader, layout.label); });
  return labels.names();
}

}  // namespace hem::detail
