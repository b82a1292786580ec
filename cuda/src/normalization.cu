// Batch, instance and group norm, in two launches each way. A line is one channel of one instance, which is a sample or
// the whole batch. The first launch is a Sum over the lines, and the block that finishes an instance goes on to the
// tasks of its groups. The second is a Map, with a few more blocks for the channels' tasks, which need all instances.

#include <numeric>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/moments.hpp"

namespace hem::detail::cuda {
namespace {

// `per_line` is (instances, channels).
Lines lines_of(const Array& in, const Array& per_line) {
  const int64_t instances = per_line.shape[0];
  const int64_t length = in.numel() / per_line.numel();
  if (!has_planes(in)) return {{.outer = instances, .length = length, .inner = per_line.shape[1]}};
  const int64_t samples = in.shape[0] / instances;
  return {.axes = {.outer = per_line.numel(), .length = length / samples}, .runs = samples};
}

// The coefficients of y = (x - mean) * scale + shift for one line.
template <class T>
struct Affine {
  HEM_DEVICE T centred(T x) const { return x - mean; }
  // Both passes use this, and so agree on which values a ReLU lets through.
  HEM_DEVICE T scaled(T x) const { return std::fma(centred(x), scale, shift); }

  T mean;
  T scale;
  T shift;
};

template <class T>
struct NormInput {
  NormInput(const Array& in, const Normalization& norm)
      : in(in.data<T>()),
        mean(norm.mean.data<T>()),
        scale(norm.scale.data<T>()),
        shift(norm.shift.data<T>()),
        rectifier(norm.rectifier()) {}

  HEM_DEVICE Affine<T> prepare(int64_t line) const { return {mean[line], scale[line], shift[line]}; }
  HEM_DEVICE Quad<T> load(const Piece& piece) const { return load_quad(in + piece.at, piece.count); }

  const T* in;
  const T* mean;
  const T* scale;
  const T* shift;
  Rectifier rectifier;
};

template <class T>
struct MeanAndVariance : SumOfMoments<T> {
  HEM_DEVICE void finish(int64_t line, SumOfPairs::State sums) const {
    means[line] = static_cast<T>(this->mean(line, sums));
    variances[line] = static_cast<T>(this->variance(sums));
  }

  T* means;
  T* variances;
};

template <class T>
struct Normalized : NormInput<T> {
  HEM_DEVICE T result(const Affine<T>& affine, const Quad<T>& x, int lane, int64_t /*place*/) const {
    return this->rectifier(affine.scaled(x[lane]));
  }

  T* out;
};

// What both passes of the gradient read.
template <class T>
struct NormUpstream {
  struct Values {
    Quad<T> x;
    Quad<T> grad;
  };

  HEM_DEVICE Values load(const Piece& piece) const {
    return {input.load(piece), load_quad(grad + piece.at, piece.count)};
  }
  // The gradient before any ReLU.
  HEM_DEVICE T passed(const Affine<T>& affine, const Values& values, int lane) const {
    return input.rectifier.backward(values.grad[lane], affine.scaled(values.x[lane]));
  }

  NormInput<T> input;
  const T* grad;
};

template <class T>
struct GradientSums : SumOfPairs, NormUpstream<T> {
  HEM_DEVICE Affine<T> prepare(int64_t line) const { return this->input.prepare(line); }
  HEM_DEVICE State term(const Affine<T>& affine, const typename NormUpstream<T>::Values& values, int lane,
                        int64_t /*place*/) const {
    const double passed = this->passed(affine, values, lane);
    return {passed, passed * affine.centred(values.x[lane])};
  }
  HEM_DEVICE void finish(int64_t line, State totals) const {
    sums[line] = static_cast<T>(totals.first);
    centred_sums[line] = static_cast<T>(totals.second);
  }

  T* sums;
  T* centred_sums;
};

template <class T>
struct NormInputGradient : NormUpstream<T> {
  struct Context {
    Affine<T> affine;
    T slope;
    T offset;
  };

  HEM_DEVICE Context prepare(int64_t line) const { return {this->input.prepare(line), slopes[line], offsets[line]}; }
  HEM_DEVICE T result(const Context& line, const typename NormUpstream<T>::Values& values, int lane,
                      int64_t /*place*/) const {
    const T through_moments = std::fma(line.affine.centred(values.x[lane]), line.slope, line.offset);
    return std::fma(this->passed(line.affine, values, lane), line.affine.scale, through_moments);
  }

  T* out;
  const T* slopes;
  const T* offsets;
};

// A bundle is a run of tiles that holds whole instances.
struct Bundles {
  static constexpr int64_t most = max_block_groups - filling_blocks;

  template <int Width>
  Bundles(const LineGrid<Width>& grid, const NormShape& shape) {
    const int64_t instance_bands = grid.bands / shape.instances;
    const int64_t tile_bands = grid.teams.count();
    int64_t instances = tile_bands / std::gcd(tile_bands, instance_bands);
    // Only a bundle of several tiles takes up one of the groups of `is_last_of`.
    if (instances * instance_bands > tile_bands) instances *= ceil_div(shape.instances, instances * most);
    tiles = instances * instance_bands / tile_bands;
    groups = instances * (shape.groups / shape.instances);
  }

  int64_t tiles;
  int64_t groups;  // of channels
};

template <class T, int Width, class Sum, class Tasks>
struct SumThenGroupsKernel {
  HEM_DEVICE void operator()(const Block& block) const {
    if (!sum(block)) return;
    const int64_t bundle = sum.grid.tile(block.index()) / bundles.tiles;
    const int64_t tiles = lesser(bundles.tiles, sum.grid.tiles - bundle * bundles.tiles);
    if (!block.is_last_of(tiles, filling_blocks + bundle)) return;
    const int64_t end = lesser((bundle + 1) * bundles.groups, tasks.shape.groups);
    block.step([&](int thread) {
      for (int64_t group = bundle * bundles.groups + thread; group < end; group += block_size)
        tasks.template run_group<T>(group);
    });
  }

  SumKernel<Width, Sum> sum;
  Bundles bundles;
  Tasks tasks;
};

template <class T, int Width, class Map, class Tasks>
struct ChannelsAndMapKernel {
  HEM_DEVICE void operator()(const Block& block) const {
    if (block.index() >= task_blocks) return map.run(block, block.index() - task_blocks);
    block.step([&](int thread) {
      const int64_t channel = block.index() * block_size + thread;
      if (channel < tasks.shape.channels) tasks.template run_channel<T>(channel);
    });
  }

  MapLinesKernel<Width, Map> map;
  int64_t task_blocks;
  Tasks tasks;
};

template <class T, int Width, class Sum, class Tasks>
void sum_then_run_groups(const Gpu& gpu, const LineGrid<Width>& grid, const Sum& sum, const Tasks& tasks) {
  const PreparedSum prepared(gpu, grid, sum);
  launch_blocks(gpu, grid.blocks(),
                SumThenGroupsKernel<T, Width, Sum, Tasks>{prepared.kernel, Bundles(grid, tasks.shape), tasks});
}

// The Map is left out if it has no `out`.
template <class T, int Width, class Map, class Tasks>
void run_channels_and_map(const Gpu& gpu, const LineGrid<Width>& grid, const Map& map, const Tasks& tasks) {
  const LineGrid<Width> finer = grid.finer();
  const int64_t task_blocks = ceil_div(tasks.shape.channels, block_size);
  launch_blocks(gpu, task_blocks + (map.out != nullptr ? finer.blocks() : 0),
                ChannelsAndMapKernel<T, Width, Map, Tasks>{{finer, map}, task_blocks, tasks});
}

template <class T>
void run_groups(const Gpu& gpu, const NormCoefficientsKernel& tasks) {
  launch(gpu, tasks.shape.groups, [=] HEM_PORTABLE(int64_t group) { tasks.run_group<T>(group); });
}

void normalize_and_run_channels(const Gpu& gpu, const Array& out, const Array& in, const Normalization& norm,
                                const NormCoefficientsKernel& tasks) {
  with_real_type(in.dtype, [&]<class T>(T) {
    const Normalized<T> map{{in, norm}, out.data<T>()};
    with_grid(lines_of(in, norm.mean), [&](const auto& grid) { run_channels_and_map<T>(gpu, grid, map, tasks); });
  });
  if (const Activation* activation = norm.other_activation()) activate(out, *activation);
}

}  // namespace

void CudaBackend::normalize(const Array& out, const Array& in, const Normalization& norm) {
  const NormCoefficientsKernel no_tasks{.shape = {.instances = 0, .channels = 0, .group_size = 1, .count = 0}};
  normalize_and_run_channels(gpu_, out, in, norm, no_tasks);
}

void CudaBackend::norm_forward(const Array& out, const Array& in, const Normalization& norm, const NormMoments& moments,
                               const NormCoefficientsKernel& tasks) {
  with_real_type(in.dtype, [&]<class T>(T) {
    if (!moments.of.defined()) return run_groups<T>(gpu_, tasks);
    const Lines lines = lines_of(moments.of, moments.mean);
    const MeanAndVariance<T> sum{{in.data<T>(), lines}, moments.mean.data<T>(), moments.variance.data<T>()};
    with_grid(lines, [&](const auto& grid) { sum_then_run_groups<T>(gpu_, grid, sum, tasks); });
  });
  normalize_and_run_channels(gpu_, out, in, norm, tasks);
}

void CudaBackend::norm_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                                const NormGradientTerms& terms, const NormGradientsKernel& tasks) {
  const Array passed = pass_back_through_activation(terms.passed, grad, in, norm);
  with_real_type(in.dtype, [&]<class T>(T) {
    const NormUpstream<T> upstream{{in, norm}, passed.data<T>()};
    const GradientSums<T> sum{{}, upstream, terms.sum.data<T>(), terms.centred_sum.data<T>()};
    const NormInputGradient<T> map{upstream, out.data<T>(), terms.slope.data<T>(), terms.offset.data<T>()};
    with_grid(lines_of(in, norm.mean), [&](const auto& grid) {
      sum_then_run_groups<T>(gpu_, grid, sum, tasks);
      run_channels_and_map<T>(gpu_, grid, map, tasks);
    });
  });
}

}  // namespace hem::detail::cuda
