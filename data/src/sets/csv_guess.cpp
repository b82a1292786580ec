// Every guess about a CSV file. Each stands in for an option, and names it where the file leaves a doubt.

#include <algorithm>
#include <numeric>

#include "data/src/sets/csv_table.hpp"
#include "data/src/sets/sample_shape.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

using io::require_of;
using Cell = std::string_view;

bool is_text(Cell cell) { return !cell.empty() && !parse_number(cell); }
bool names_labels(Cell name) {
  return is_one_of(name, {"label", "labels", "class", "target", "category", "digit", "y"});
}
bool names_index(Cell name) {
  return is_one_of(name, {"", "index", "id", "imageid"}) || name.starts_with("Unnamed: 0");
}
bool names_pixels(Cell stem) { return is_one_of(stem, {"p", "px", "pix", "pixel", "pixels"}); }
bool names_moments(Cell stem) { return is_one_of(stem, {"t", "time", "step", "sample", "sensor", "reading"}); }

// The one that cuts a row most often. Commas count for a third, since they may be decimal ones.
char find_separator(CsvFile file) {
  std::pair<int64_t, char> best{0, ' '};
  for (const char separator : {',', ';', '\t', '|'}) {
    file.separator = separator;
    const int64_t score = (widest_row(file) - 1) * (separator == ',' ? 1 : 3);
    if (score > best.first) best = {score, separator};
  }
  return best.second;
}

// A header is text, or pandas's 0, 1, 2 and so on. Other numbers that only rise could be times or wavelengths.
bool is_header(const CsvReader& reader) {
  const std::vector<Cell>& cells = reader.cells();
  const auto has_end = [&](auto is_name) { return is_name(cells.front()) || is_name(cells.back()); };
  const auto number = [&](std::size_t column) { return parse_number(cells[column]).value_or(-1); };
  if (std::ranges::count_if(cells, is_text) * 2 > std::ssize(cells)) return true;
  if (has_end([](Cell cell) { return is_one_of(cell, {"label", "labels", "class"}); })) return true;
  bool rises = cells.size() >= 8, counts = cells.size() > 3 && number(2) >= 0 && number(2) <= 3;
  for (std::size_t column = 3; column + 1 < cells.size(); ++column) {
    rises = rises && number(column) > number(column - 1);
    counts = counts && number(column) == number(column - 1) + 1;
  }
  if (counts && (cells.size() >= 64 || has_end(names_labels) || has_end(names_index))) return true;
  if ((rises && has_end(is_text)) || (counts && cells[0] == "0" && cells[1] == "1"))
    reader.fail({}, "these rising numbers could be a header or a sample; set the header_rows option");
  return false;
}

// How much a column looks like labels. A picture's corner is often Flat; labels are Likely if they are few and small.
enum class Likeness : std::uint8_t { None, Flat, Possible, Likely, Names };

Likeness likeness_of(const ColumnSurvey& column, int64_t rows) {
  const int64_t distinct = column.tally ? std::ssize(*column.tally) : 0;
  if (distinct == 0 || (distinct == rows && rows > 10)) return Likeness::None;
  if (column.holds_names()) return Likeness::Names;
  if (!column.is_whole) return Likeness::None;
  if (column.commonest * 10 >= rows * 9) return Likeness::Flat;
  const bool is_dense =
      column.high <= std::min(4.0 * static_cast<double>(distinct), 127.0) && 2 * column.low <= column.high;
  return column.low >= -1 && (column.high <= 9 || is_dense) ? Likeness::Likely : Likeness::Possible;
}

std::optional<int64_t> label_by_name(const Table& table, Columns found) {
  std::erase_if(found, [&](int64_t column) { return !names_labels(table.header(column)); });
  const auto is_other = [&](int64_t column) { return lower_case(table.header(column)) != "label"; };
  if (!std::ranges::all_of(found, is_other)) std::erase_if(found, is_other);
  if (found.empty()) return {};
  require_of(table.file.path, found.size() == 1, "both ", table.name_of(found.front()), " and ",
             table.name_of(found.back()), " could hold the labels; set the label_column option");
  return found.front();
}

// The first candidate or the last, if it clearly looks most like labels. There is none if they make a sample as they
// are.
std::optional<int64_t> label_by_values(const Table& table, const Survey& survey, const Columns& candidates,
                                       bool make_a_sample) {
  using enum Likeness;
  const auto likeness = [&](int64_t column) { return likeness_of(survey.columns[column], survey.rows); };
  const Likeness first = likeness(candidates.front()), last = likeness(candidates.back());
  const auto [worse, better] = std::minmax(first, last);
  if (make_a_sample && (better < Likely || (better == Likely && survey.holds_bytes(candidates)))) return {};
  const int64_t label = first > last ? candidates.front() : candidates.back();
  const auto is_rival = [&](int64_t other) {
    return other != label && likeness(other) >= (worse == None ? Likely : Names);
  };
  const bool is_clear =
      candidates.size() == 1 ? better > None : better > worse && better >= (worse == None ? Possible : Likely);
  require_of(
      table.file.path, is_clear && std::ranges::none_of(candidates, is_rival),
      "it is not clear which column holds the labels; set the label_column option, or the has_labels option to false");
  return label;
}

}  // namespace

Table find_table(const std::filesystem::path& path, const SetOptions& options) {
  Table table{.file = {path, options.encoding}};
  table.file.separator = options.separator ? *options.separator : find_separator(table.file);
  const int64_t widest = widest_row(table.file);
  CsvReader reader(table.file);
  const std::vector<Cell>& cells = reader.cells();
  // A title is text, and fills far fewer cells than the table's rows.
  const auto is_above_header = [&] {
    if (options.header_rows) return table.header_rows + 1 < *options.header_rows;
    const int64_t filled = std::ssize(cells) - std::ranges::count(cells, Cell());
    return filled * 2 <= widest && std::ranges::count_if(cells, is_text) * 2 >= filled &&
           table.header_rows < first_rows;
  };
  while (reader.next() && is_above_header()) ++table.header_rows;
  require_of(path, !cells.empty(), "there are no rows");
  table.width = std::ssize(cells);
  if (table.width < 2) reader.fail({}, "not a table: the row is one cell; set the separator option");
  if (options.header_rows ? *options.header_rows > 0 : is_header(reader)) {
    ++table.header_rows;
    table.names.assign(cells.begin(), cells.end());
  }
  return table;
}

ColumnRoles find_roles(const Table& table, const SetOptions& options) {
  Columns columns(table.width);  // those that may yet be values
  std::iota(columns.begin(), columns.end(), 0);
  const auto leave_out = [&](const std::function<bool(int64_t)>& is_no_value) {
    std::erase_if(columns, is_no_value);
    require_of(table.file.path, !columns.empty(), "no column of numbers is left for the samples; if the table lists ",
               "pictures, put those in a subfolder for each class");
  };
  const auto fits = [&](std::size_t count) { return fills_a_sample(static_cast<int64_t>(count), options); };

  // What the options and the header say.
  for (const data::Column& column : options.ignored_columns)
    std::erase(columns, table.place_of(column, "ignored_columns"));
  std::optional<int64_t> label;
  if (options.label_column) label = table.place_of(*options.label_column, "label_column");
  if (options.has_labels && !label) label = label_by_name(table, columns);
  const bool seeks_label = options.has_labels && !label;
  leave_out(
      [&](int64_t column) { return column == label || (!table.names.empty() && names_index(table.header(column))); });
  const NumberedColumns numbered(table, columns);
  const auto stands_out = [&](int64_t column) { return !numbered.contains(column); };

  // What the values say. The first column may be blank, or number the rows.
  Survey survey(table, seeks_label ? numbered.others_or_all(columns) : label ? Columns{*label} : Columns{});
  const ColumnSurvey &first = survey.columns[columns[0]], &second = survey.columns[columns[1 % columns.size()]];
  const bool is_index =
      first.rises && first.is_whole && first.numbers == survey.rows && (seeks_label || !fits(columns.size())) &&
      (survey.rows > 10 ? !second.rises : survey.rows > 1 && fits(columns.size() - (seeks_label ? 2 : 1)));
  if (stands_out(columns[0]) && (is_index || first.numbers + first.words == 0))
    leave_out([place = columns[0]](int64_t column) { return column == place; });
  if (seeks_label) {
    const Columns candidates = numbered.others_or_all(columns);
    label = label_by_values(table, survey, candidates, candidates == columns && fits(columns.size()));
  }
  leave_out(
      [&](int64_t column) { return column == label || (stands_out(column) && survey.columns[column].numbers == 0); });

  // Beside numbered columns that make a sample, the others are notes.
  if (const Columns others = numbered.others_or_all(columns); others != columns && !fits(columns.size())) {
    require_of(table.file.path, fits(columns.size() - others.size()), "it is not clear what ",
               table.name_of(others.front()),
               " is for; name it in the ignored_columns option, or count it in the sample_shape option");
    leave_out(stands_out);
  }
  // A run of numbers is put in order if they are pixels', or were sorted as text, as in t1, t10, t2.
  const auto name = [&](int64_t column) { return table.header(column); };
  if (names_pixels(numbered.stem()) || std::ranges::is_sorted(columns, {}, name)) numbered.sort_if_run(columns);
  return {std::move(survey), label, std::move(columns)};
}

// The columns' names tell pixels from moments, and nameless bytes are pixels. Other values are a series if no square
// picture has that many, and a picture only if they have its range and its grain: they vary no more down than across.
Shape find_sides(const Table& table, const ColumnRoles& roles, const Array& values) {
  const int64_t count = values.shape[1], side = square_side(count);
  const std::string_view stem = NumberedColumns(table, roles.values).stem();
  const auto [low, high] = roles.survey.range_of(roles.values);
  const bool has_range = low >= 0 && (high <= 1 || (high > 127 && high <= 255));
  const bool may_be_pixels = side > 0 || names_pixels(stem) || roles.survey.holds_bytes({roles.values[count / 2]}) ||
                             (has_range && square_side(3 * count) > 0);
  if (names_moments(stem) || (!may_be_pixels && count > 4)) return {count};
  const bool is_bytes = values.dtype == DType::UInt8, has_grain = mean_step(values, side) <= 2.5 * mean_step(values, 1);
  const bool are_pixels = names_pixels(stem) || (is_bytes && stem.empty()) || ((is_bytes || has_range) && has_grain);
  require_of(table.file.path, side > 1 && are_pixels, "the ", count, " values in a row could be a series or ",
             side > 1 ? text("a picture of ", side, " x ", side) : "a picture that is not one grey square",
             "; set the sample_shape option to ", count, ", or to the height and the width");
  return {side, side};
}

}  // namespace hem::detail
