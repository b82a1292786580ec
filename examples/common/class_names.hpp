#pragma once

// Class names come from the user's files, and must stay plain text wherever they are written.

#include <string>

namespace example {

/// Valid UTF-8 without control characters.
std::string printable(const std::string& name);
/// A CSV field that a spreadsheet does not run as a formula.
std::string csv_text(const std::string& name);

}  // namespace example
