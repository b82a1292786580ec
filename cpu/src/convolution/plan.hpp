#pragma once

// A pass of a convolution takes three steps: `choose` a plan from the shapes, `pack` the weights for it, and `run` it.
// A plan and its packed weights can be run any number of times. Activations are channels-last, and weights are (output
// channels, input channels of a group, taps). For each group, each pass is one matrix product:
//
//   pass              M                       N                 K
//   forward           output pixels           output channels   taps x input channels
//   input gradient    input pixels            input channels    taps x output channels
//   weight gradient   taps x input channels   output channels   output pixels

#include <optional>
#include <string>

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/winograd_kernels.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

enum class Pass : std::uint8_t { Forward, InputGrad, WeightGrad };

// Whether the weights are packed in each call, or once for a frozen model.
enum class Packing : std::uint8_t { EachCall, Once };

// Each has a file of its own name.
enum class Algorithm : std::uint8_t { Indirect, Staged, Depthwise, Widened, Winograd, Pointwise };

// An algorithm with its variant.
struct Method {
  Algorithm algorithm;
  bool narrow = false;  // for Indirect and Staged: N is less than a vector, so the vectors run along the windows
  int form = 0;         // for Winograd: one of `winograd_forms`
  bool square = false;  // for Winograd: the tiles cover the height as well as the width
  // For Staged's gradients: the plan's `conv` leads from the output to the input. Its forward pass, with the filter
  // flipped, is the input gradient. With one tap, the sums of its weight gradient are in the weights' own order.
  bool swapped = false;
  // For the three GEMMs, if not narrow: the factors are pairs of bfloat16, so the plan's `conv` has half the channels
  // along K, or for the weight gradient half the batch.
  bool paired = false;
};

std::string name_of(const Method& method);

// Pointwise cuts its rows at multiples of the first.
inline constexpr int64_t pointwise_row_unit = 4;
inline constexpr int64_t most_pointwise_rows = 192;

struct Plan {
  // The channels of one group that lie along K and along N, in the two passes that read the weights.
  int64_t k_channels() const { return pass == Pass::InputGrad ? conv.group_outputs() : conv.group_inputs(); }
  int64_t n_channels() const { return pass == Pass::InputGrad ? conv.group_inputs() : conv.group_outputs(); }
  int64_t group_panels() const { return ceil_div(n_channels(), panel_width); }
  int64_t panel_slabs() const { return ceil_div(k_channels(), slab_channels); }

  Convolution conv;
  DType dtype;
  Pass pass;
  Method method;
  Packing packing = Packing::EachCall;
  Factors factors = Factors::Plain;
  int64_t unpaired = 0;      // the number that pairing has halved
  int64_t block_rows = 0;    // the pixels, or Winograd's tiles, that are multiplied together
  int64_t block_images = 0;  // that Indirect sorts into regions together, or Widened sets side by side
  int64_t panel_width = 0;   // of N

  // The weights are packed in slabs: the panel's columns, for all taps of some channels of K.
  int64_t slab_channels = 0;
  // With few rows, packing all the weights costs more than the run. Each thread then packs a slab as it gets there,
  // which keeps it in that core's cache.
  bool packs_ahead = true;
  // A frozen model's weights come from memory. Where few rows repay that, each slab is fetched during the one before.
  bool streams_weights = false;

  // A task of the weight gradient sums a block of channels over one of several chunks of the pixels.
  int64_t block_inputs = 0;
  int64_t block_outputs = 0;
  int64_t chunks = 0;
  bool skips_padding = false;  // Staged leaves out the lines where a row of the filter reads only zeros
};

// The methods that can run a pass, and the plan for one of them.
std::vector<Method> methods_for(const Convolution& conv, DType dtype, Pass pass, Packing packing = Packing::EachCall);
Plan plan_for(const Convolution& conv, DType dtype, Pass pass, const Method& method,
              Packing packing = Packing::EachCall);
// The plan that should be fastest. It depends on neither timing nor the number of threads, so results do not.
Plan choose(const Convolution& conv, DType dtype, Pass pass, Packing packing = Packing::EachCall);

// For tests: while this lives, `choose` on this thread takes the method of that name wherever it can run.
class ForcedMethod {
 public:
  explicit ForcedMethod(std::string name);
  ForcedMethod(const ForcedMethod&) = delete;
  ForcedMethod& operator=(const ForcedMethod&) = delete;
  ~ForcedMethod();

  static bool is(std::string_view name);

 private:
  std::string name_;
  const std::string* previous_;
};

struct PackedWeights {
  Array plain;
  Array slabs = {};  // if undefined, the run packs them as it goes
};

// The weight as the plan's `conv` has it, which `pack` starts from.
Array in_pairs(const Plan& plan, const Array& weight);
PackedWeights pack(const Plan& plan, const Array& weight);
// Two plans with the same key pack a weight in the same way.
Shape packing_key(const Plan& plan);

// The forward pass and the input gradient. For the latter, `in` is the output's gradient.
void run(const Plan& plan, const Array& out, const Array& in, const PackedWeights& weights, const Epilogue& epilogue);
void run_weight_grad(const Plan& plan, const Array& out, const Array& grad, const Array& in);

}  // namespace hem::detail::cpu
