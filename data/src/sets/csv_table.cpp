#include "data/src/sets/csv_table.hpp"

#include <algorithm>
#include <cmath>

#include "data/src/text.hpp"

namespace hem::detail {
namespace {

using io::require_of;

// What R, pandas and spreadsheets write for a number that they do not have.
bool marks_a_gap(std::string_view cell) {
  return is_one_of(cell, {"", "na", "n/a", "nan", "inf", "-inf", "null", "?", "-"}) ||
         (cell.starts_with('#') && cell.find_first_of("/!?") != std::string_view::npos);
}

}  // namespace

int64_t widest_row(const CsvFile& file) {
  CsvReader reader(file);
  int64_t widest = 0;
  for (int64_t row = 0; row < first_rows && reader.next(); ++row) widest = std::max(widest, std::ssize(reader.cells()));
  return widest;
}

void Table::for_each_row(int64_t least_width, const std::function<void(const CsvReader&)>& visit) const {
  CsvReader reader(file);
  for (int64_t row = 0; reader.next(); ++row) {
    if (row < header_rows) continue;
    const int64_t columns = std::ssize(reader.cells());
    if (columns < least_width || columns > width)
      reader.fail(std::min(columns, width), text("the row has ", columns, " columns, and the table has ", width));
    visit(reader);
  }
}

int64_t Table::place_of(const data::Column& column, const char* option) const {
  if (const int64_t* place = std::get_if<int64_t>(&column)) {
    require_of(file.path, *place >= -width && *place < width, "the ", option, " option has ", *place,
               ", but there are ", width, " columns");
    return *place < 0 ? *place + width : *place;
  }
  const auto& name = std::get<std::string>(column);
  NameList found;
  for (const std::string& other : names) found.add(other);
  const auto count = std::ranges::count(names, name);
  require_of(file.path, count == 1, "the ", option, " option has ", io::Quoted{name}, ", but ", count,
             " columns have that name; the names are ", found);
  return std::ranges::find(names, name) - names.begin();
}

std::string Table::name_of(int64_t column) const {
  if (!header(column).empty()) return text(io::Quoted{header(column)});
  return column == 0 ? "the first" : column == width - 1 ? "the last" : text("that at place ", column);
}

NumberedColumns::NumberedColumns(const Table& table, const Columns& columns) {
  const std::string_view middle = table.header(columns[columns.size() / 2]);
  const std::string_view prefix = middle.substr(0, middle.find_last_not_of("0123456789") + 1);
  for (const int64_t column : columns) {
    if (!table.header(column).starts_with(prefix)) continue;
    if (const auto number = parse_number(table.header(column).substr(prefix.size()))) numbers_[column] = *number;
  }
  if (numbers_.size() * 2 <= columns.size()) numbers_.clear();
  if (!numbers_.empty()) stem_ = prefix.substr(0, prefix.find_last_not_of("_. ") + 1);
}

Columns NumberedColumns::others_or_all(Columns columns) const {
  const auto is_numbered = [&](int64_t column) { return contains(column); };
  if (!std::ranges::all_of(columns, is_numbered)) std::erase_if(columns, is_numbered);
  return columns;
}

void NumberedColumns::sort_if_run(Columns& columns) const {
  if (!std::ranges::all_of(columns, [&](int64_t column) { return contains(column); })) return;
  const auto number_of = [&](int64_t column) { return numbers_.at(column); };
  const auto is_gap = [](double a, double b) { return b != a + 1; };
  Columns sorted = columns;
  std::ranges::sort(sorted, {}, number_of);
  if (std::ranges::adjacent_find(sorted, is_gap, number_of) == sorted.end()) columns = sorted;
}

void ColumnSurvey::add(std::string_view cell) {
  const std::optional<double> number = parse_number(cell);
  const bool is_word = !number && !marks_a_gap(cell);
  words += is_word ? 1 : 0;
  if (number) {
    ++numbers;
    is_whole = is_whole && *number == std::floor(*number);
    rises = rises && *number > high;
    low = std::min(low, *number);
    high = std::max(high, *number);
  }
  // Measurements have about as many values as rows, and are no labels.
  if (!tally || std::ssize(*tally) > (is_whole || words > 0 ? max_classes : 1000)) return;
  const int64_t count = ++(*tally)[std::string(cell)];
  commonest = std::max(commonest, count);
  word_repeats = word_repeats || (is_word && count > 1);
}

Survey::Survey(const Table& table, const Columns& watched) : columns(table.width) {
  constexpr std::size_t few = 3;
  for (std::size_t index = 0; index < watched.size(); ++index) {
    if (index < few || index + few >= watched.size())
      columns[watched[index]].tally = std::make_unique<decltype(ColumnSurvey::tally)::element_type>();
  }
  table.for_each_row(table.names.empty() ? table.width : 0, [&](const CsvReader& reader) {
    ++rows;
    for (std::size_t column = 0; column < reader.cells().size(); ++column) columns[column].add(reader.cells()[column]);
  });
  require_of(table.file.path, rows > 0, "there are no rows below the header");
}

std::pair<double, double> Survey::range_of(const Columns& some) const {
  double low = std::numeric_limits<double>::infinity(), high = -low;
  for (const int64_t place : some) {
    low = std::min(low, columns[place].low);
    high = std::max(high, columns[place].high);
  }
  return {low, high};
}

bool Survey::holds_bytes(const Columns& some) const {
  const auto [low, high] = range_of(some);
  return low >= 0 && high <= 255 && std::ranges::all_of(some, [&](int64_t place) { return columns[place].is_whole; });
}

double mean_step(const Array& values, int64_t distance) {
  const auto value = [&](int64_t place) {
    return values.dtype == DType::UInt8 ? static_cast<float>(values.data<std::uint8_t>()[place])
                                        : values.data<float>()[place];
  };
  const int64_t steps = std::min(values.numel(), 64 * values.shape[1]) - distance;
  double sum = 0;
  for (int64_t place = 0; place < steps; ++place) sum += std::abs(value(place + distance) - value(place));
  return sum / static_cast<double>(std::max<int64_t>(steps, 1));
}

}  // namespace hem::detail
