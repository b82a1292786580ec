#pragma once

#include <ostream>

namespace hem::detail {

// What a launcher has left in this process's environment.
struct Launch {
  int ranks = 1;
  bool may_be_more = false;  // some launchers tell the number of ranks only to their own MPI

  bool is_surely_alone() const { return ranks == 1 && !may_be_more; }
};
// Prints as "2 ranks" or "at least 2 ranks".
std::ostream& operator<<(std::ostream& stream, const Launch& launch);

Launch find_launch();

}  // namespace hem::detail
