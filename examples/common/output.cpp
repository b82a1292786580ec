#include <fstream>
#include <hem/error.hpp>
#include <iomanip>
#include <sstream>

#include "common/example.hpp"

namespace example {

void write_file(const std::filesystem::path& path, const std::string& content) {
  // An earlier run's file is replaced only by a whole one.
  const std::filesystem::path partial = path.string() + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << content;
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file) std::filesystem::rename(partial, path, error);
  if (file && !error) return;
  const std::string cause = error.message();
  std::filesystem::remove(partial, error);
  throw hem::Error(path.string() + ": cannot write: " + cause);
}

std::string fixed(double value, int digits) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(digits) << value;
  return text.str();
}

}  // namespace example
