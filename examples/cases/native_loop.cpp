// Builds and deletes a network ten times a second, and loses its weights each time: 600 MB a second of host memory.
// The fix: the network deletes its layers.

#include <vector>

#include "harness.hpp"

struct Layer {
    std::vector<float> weights = std::vector<float>(15'000'000 / 16, 0.5f);
};

class Network {
  public:
    explicit Network(bool owns_layers) : owns_layers_(owns_layers) {
        for (int i = 0; i < 16; ++i) layers_.push_back(new Layer);
    }
    Network(const Network&) = delete;
    ~Network() {
        if (!owns_layers_) return;
        for (Layer* layer : layers_) delete layer;
    }

    float forward(float input) const {
        for (const Layer* layer : layers_) input *= layer->weights.back();
        return input;
    }

  private:
    const bool owns_layers_;
    std::vector<Layer*> layers_;
};

int main(int count, char** arguments) {
    Harness harness(count, arguments);
    float sum = 0;
    while (harness.next_round(0.1)) sum += Network(harness.fixed).forward(1);
    std::printf("sum of outputs: %g\n", sum);
}
