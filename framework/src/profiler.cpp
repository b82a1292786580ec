#include <algorithm>
#include <hem/profiler.hpp>
#include <iomanip>
#include <sstream>
#include <utility>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem {
namespace {

thread_local Profiler* active = nullptr;

}  // namespace

Profiler::Profiler(Device device) : device_(device), outer_(active) {
  synchronize(device);
  active = this;
}

Profiler::~Profiler() { active = outer_; }

std::vector<ProfileRow> Profiler::rows() const {
  std::vector<ProfileRow> sorted;
  sorted.reserve(rows_.size());
  for (const auto& [op, row] : rows_) sorted.push_back({op, row.calls, row.seconds});
  std::ranges::sort(sorted, std::greater(), &ProfileRow::seconds);
  return sorted;
}

std::ostream& operator<<(std::ostream& stream, const Profiler& profiler) {
  constexpr std::size_t most_rows = 40;
  std::vector<ProfileRow> rows = profiler.rows();
  ProfileRow total{"total"};
  ProfileRow others{"others"};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    ProfileRow& sum = i < most_rows ? total : others;
    sum.calls += rows[i].calls;
    sum.seconds += rows[i].seconds;
  }
  total = {"total", total.calls + others.calls, total.seconds + others.seconds};
  rows.resize(std::min(rows.size(), most_rows));
  if (others.calls > 0) rows.push_back(others);
  rows.push_back(total);

  std::ostringstream table;
  table << std::fixed << "        ms   share   calls  op\n";
  for (const ProfileRow& row : rows) {
    table << std::setprecision(3) << std::setw(10) << 1e3 * row.seconds << std::setprecision(1) << std::setw(7)
          << (total.seconds > 0 ? 100 * row.seconds / total.seconds : 0) << '%' << std::setw(8) << row.calls << "  "
          << row.op << '\n';
  }
  return stream << table.str();
}

ProfileScope::ProfileScope(std::string_view name, const Shape& shape, std::string_view suffix) : profiler_(active) {
  if (profiler_ == nullptr) return;
  row_ = &profiler_->rows_[detail::text(name, suffix, ' ', shape)];
  timed_before_ = profiler_->timed_seconds_;
  start_ = std::chrono::steady_clock::now();
}

void ProfileScope::finish() noexcept {
  detail::backend(profiler_->device_).wait();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  ++row_->calls;
  row_->seconds += seconds - (profiler_->timed_seconds_ - timed_before_);
  profiler_->timed_seconds_ = timed_before_ + seconds;
}

}  // namespace hem
