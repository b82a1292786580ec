#include <algorithm>
#include <hem/profiler.hpp>
#include <iomanip>
#include <sstream>
#include <utility>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"
#include "framework/src/profiling.hpp"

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
  sorted.reserve(entries_.size());
  for (const auto& [op, entry] : entries_) sorted.push_back({op, entry.calls, entry.seconds});
  std::ranges::sort(sorted, std::greater(), &ProfileRow::seconds);
  return sorted;
}

std::vector<ProductRow> Profiler::products() const {
  std::vector<ProductRow> found;
  double peak = 0;
  for (const auto& [op, entry] : entries_) {
    if (entry.algorithms.empty() || entry.calls == 0) continue;
    if (found.empty()) peak = detail::cpu_backend().peak_multiply_adds();
    std::string names;
    for (const std::string& algorithm : entry.algorithms) names += (names.empty() ? "" : "; ") + algorithm;
    found.push_back({op, names, entry.multiply_adds / entry.seconds / peak});
  }
  return found;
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

  const std::vector<ProductRow> products = profiler.products();
  std::ostringstream table;
  table << std::fixed << "        ms   share   calls  op\n";
  for (const ProfileRow& row : rows) {
    table << std::setprecision(3) << std::setw(10) << 1e3 * row.seconds << std::setprecision(1) << std::setw(7)
          << (total.seconds > 0 ? 100 * row.seconds / total.seconds : 0) << '%' << std::setw(8) << row.calls << "  "
          << row.op;
    if (const auto product = std::ranges::find(products, row.op, &ProductRow::op); product != products.end())
      table << "  " << product->algorithm << ", " << std::setprecision(0) << 100 * product->share_of_peak
            << "% of peak";
    table << '\n';
  }
  return stream << table.str();
}

ProfileScope::ProfileScope(std::string_view name, const Shape& shape, std::string_view suffix) : profiler_(active) {
  if (profiler_ == nullptr) return;
  entry_ = &profiler_->entries_[detail::text(name, suffix, ' ', shape)];
  outer_ = std::exchange(profiler_->innermost_, entry_);
  timed_before_ = profiler_->timed_seconds_;
  start_ = std::chrono::steady_clock::now();
}

void ProfileScope::finish() noexcept {
  detail::backend(profiler_->device_).wait();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  profiler_->innermost_ = outer_;
  ++entry_->calls;
  entry_->seconds += seconds - (profiler_->timed_seconds_ - timed_before_);
  profiler_->timed_seconds_ = timed_before_ + seconds;
}

bool detail::Profiling::is_active() { return active != nullptr && active->innermost_ != nullptr; }

void detail::Profiling::report(const std::string& algorithm, double multiply_adds, DType dtype) {
  if (!is_active()) return;
  Profiler::Entry& entry = *active->innermost_;
  if (std::ranges::count(entry.algorithms, algorithm) == 0) entry.algorithms.push_back(algorithm);
  entry.multiply_adds += dtype == DType::Float64 ? 2 * multiply_adds : multiply_adds;
}

}  // namespace hem
