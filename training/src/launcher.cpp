#include "training/src/launcher.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <hem/parallel.hpp>
#include <string_view>

namespace hem {
namespace detail {
namespace {

std::string_view text_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

bool is_set(const char* variable) { return !text_in(variable).empty(); }

int number_in(const char* variable) {
  const std::string_view text = text_in(variable);
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Launch& launch) {
  if (launch.ranks == 1 && launch.may_be_more) return stream << "an untold number of ranks";
  return stream << (launch.may_be_more ? "at least " : "") << launch.ranks << " ranks";
}

Launch find_launch() {
  // Open MPI's mpirun, then MPICH's mpiexec and its relatives.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const int count = number_in(variable); count > 0) return {.ranks = count};
  }
  // Open MPI 4 gives itself PMIx's variables when it starts without a launcher.
  const bool has_pmix = is_set("PMIX_RANK") && text_in("OMPI_MCA_ess") != "singleton";
  // Inside a Slurm job, prterun and mpiexec -pmi-port may start any number of ranks.
  const bool has_own_launcher = is_set("PRTE_LAUNCHED") || is_set("PMI_PORT");
  // Slurm's tasks form an MPI job only where it gives them PMIx.
  if (const int count = number_in("SLURM_STEP_NUM_TASKS"); count > 0 && has_pmix && !has_own_launcher)
    return {.ranks = count};
  if (!has_pmix && !has_own_launcher && !is_set("PMI_FD")) return {};
  const int rank =
      std::min(std::max({number_in("PMIX_RANK"), number_in("PMI_ID"), number_in("PMI_RANK")}), INT_MAX - 1);
  return {.ranks = std::max({rank + 1, number_in("MPI_LOCALNRANKS"), 1}), .may_be_more = true};
}

}  // namespace detail

int launched_ranks() { return detail::find_launch().ranks; }

}  // namespace hem
