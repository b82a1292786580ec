#include <hem/hem.hpp>
#include <hem/xtensor.hpp>
#include <iostream>

// Learns to shift a periodic signal, which one weight of the convolution can do exactly.
int main(int /*argc*/, char** argv) try {
  namespace nn = hem::nn;
  nn::Sequential model(nn::CircularPad1d(1), nn::Conv1d(1, 1, 3, {.bias = false}));
  hem::optim::SGD optimizer(model.parameters(), {.lr = 0.2});
  for (int step = 0; step < 100; ++step) {
    const hem::Tensor x = hem::randn({8, 1, 16});
    optimizer.zero_grad();
    hem::mse_loss(model(x), hem::cat({x.slice(2, 1), x.slice(2, 0, 1)}, 2)).backward();
    optimizer.step();
  }
  // Through a zip archive, so that the program needs the libraries that hem does.
  const std::string path = std::string(argv[0]) + ".pt";
  hem::save(model.state_dict(), path);
  const hem::Tensor weight = hem::load(path).at("1.weight").flatten();
  std::cout << "hem " << HEM_VERSION_MAJOR << '.' << HEM_VERSION_MINOR << '.' << HEM_VERSION_PATCH << '\n';
  std::cout << weight << '\n';
  return xt::allclose(hem::as_xtensor<float>(weight), xt::xarray<float>{0, 0, 1}, 0, 1e-4) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
