// A size is a plain integer to the model's code, so a trace sees only what comes of it. This searches the simple
// formulas, the simplest first, for one that gives that number in every recording.

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/src/trace/trace.hpp"

namespace hem::detail::graph {
namespace {

using Sizes = std::vector<std::vector<int64_t>>;

constexpr double largest_base = 1e12;

// The reads that vary, the latest first, and without those that only repeat another.
std::vector<std::size_t> candidate_reads(const Sizes& sizes, std::size_t usable) {
  constexpr std::size_t most = 16;
  std::vector<std::size_t> found;
  for (std::size_t read = usable; read-- > 0 && found.size() < most;) {
    const auto is_constant = [&](const auto& recording) { return recording[read] == sizes.front()[read]; };
    const auto is_repeated = [&](std::size_t other) {
      return std::ranges::all_of(sizes, [&](const auto& recording) { return recording[read] == recording[other]; });
    };
    if (!std::ranges::all_of(sizes, is_constant) && std::ranges::none_of(found, is_repeated)) found.push_back(read);
  }
  return found;
}

std::vector<SizeRule> candidate_bases(const std::vector<std::size_t>& reads) {
  std::vector<SizeRule> singles, pairs, triples;
  for (std::size_t i = 0; i < reads.size(); ++i) {
    singles.push_back({.factors = {reads[i]}});
    for (std::size_t j = i; j < reads.size(); ++j) {
      pairs.push_back({.factors = {reads[i], reads[j]}});
      if (j > i) pairs.push_back({.factors = {reads[i]}, .subtracted = reads[j]});
      for (std::size_t k = j + 1; j > i && k < reads.size(); ++k)
        triples.push_back({.factors = {reads[i], reads[j], reads[k]}});
    }
  }
  singles.insert(singles.end(), pairs.begin(), pairs.end());
  singles.insert(singles.end(), triples.begin(), triples.end());
  return singles;
}

// As in padding to a multiple.
std::vector<SizeRule> candidate_remainders(const std::vector<std::size_t>& reads) {
  std::vector<SizeRule> rules;
  for (const int64_t modulus : {2, 3, 4, 7, 8, 16, 32}) {
    for (const std::size_t read : reads)
      rules.insert(rules.end(), {{.factors = {read}, .modulus = -modulus}, {.factors = {read}, .modulus = modulus}});
  }
  return rules;
}

// Some line goes through any two points.
bool has_evidence(const SizeRule& rule, const Sizes& sizes) {
  constexpr std::size_t least_points = 4;
  std::set<int64_t> points;
  for (const std::vector<int64_t>& recording : sizes) points.insert(SizeRule{.factors = rule.factors}.base(recording));
  return points.size() >= least_points;
}

// Sets the scale and the offset that suit the rule's divisor, if there are any.
bool fit_line(SizeRule& rule, const std::vector<double>& bases, const std::vector<double>& numbers) {
  const auto [least, most] = std::ranges::minmax_element(bases);
  if (*least == *most || std::max(-*least, *most) > largest_base) return false;
  const auto divisor = static_cast<double>(rule.divisor);
  const double slope = (numbers[most - bases.begin()] - numbers[least - bases.begin()]) / (*most - *least);
  const double scale = rule.divisor == 1 || std::abs(slope * divisor) > 1 ? std::round(slope * divisor)
                       : slope < 0                                        ? -1
                                                                          : 1;
  double lowest = -HUGE_VAL, highest = HUGE_VAL;
  for (std::size_t i = 0; i < bases.size(); ++i) {
    const double offset = numbers[i] * divisor - scale * bases[i];
    lowest = std::max(lowest, offset);
    highest = std::min(highest, offset + divisor - 1);
  }
  if (scale == 0 || lowest > highest) return false;
  rule.scale = static_cast<int64_t>(scale);
  rule.offset = static_cast<int64_t>(std::clamp(0.0, lowest, highest));
  return true;
}

// The model may have computed the number in single precision.
bool fit_power(SizeRule& rule, const std::vector<double>& bases, const std::vector<double>& numbers) {
  rule.coefficient = numbers.front() / std::pow(bases.front(), rule.power);
  for (std::size_t i = 0; i < bases.size(); ++i) {
    const double error = rule.coefficient * std::pow(bases[i], rule.power) - numbers[i];
    if (!(std::abs(error) <= 5e-7 * std::abs(numbers[i]))) return false;
  }
  return true;
}

}  // namespace

std::optional<SizeRule> fit_rule(const std::vector<Scalar>& numbers, const Sizes& sizes, std::size_t usable) {
  std::vector<double> targets(numbers.size());
  std::ranges::transform(numbers, targets.begin(), [](const Scalar& number) { return number.to<double>(); });
  const bool is_real = numbers.front().dtype() == DType::Float64;
  const bool is_whole = numbers.front().dtype() != DType::Bool && std::ranges::all_of(targets, [](double number) {
                          return std::abs(number) < largest_base && number == std::floor(number);
                        });
  const std::vector<std::size_t> reads = candidate_reads(sizes, usable);
  const std::vector<SizeRule> plain = candidate_bases(reads), remainders = candidate_remainders(reads);
  const auto first_that = [&](const std::vector<SizeRule>& candidates, int64_t divisor,
                              double power) -> std::optional<SizeRule> {
    for (SizeRule rule : candidates) {
      rule.is_real = is_real;
      rule.divisor = divisor;
      rule.power = power;
      std::vector<double> bases;
      for (const std::vector<int64_t>& recording : sizes) bases.push_back(static_cast<double>(rule.base(recording)));
      const bool fits =
          power == 0 ? is_whole && fit_line(rule, bases, targets) : is_real && fit_power(rule, bases, targets);
      if (fits && has_evidence(rule, sizes)) return rule;
    }
    return std::nullopt;
  };
  for (const int64_t divisor : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 32, 49, 64, 144, 196, 256}) {
    if (std::optional<SizeRule> found = first_that(plain, divisor, 0)) return found;
  }
  for (const int64_t divisor : {1, 2}) {
    if (std::optional<SizeRule> found = first_that(remainders, divisor, 0)) return found;
  }
  for (const double power : {1.0, -1.0, 0.5, -0.5}) {
    if (std::optional<SizeRule> found = first_that(plain, 1, power)) return found;
  }
  return std::nullopt;
}

}  // namespace hem::detail::graph
