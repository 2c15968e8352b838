// A small garbage-collected runtime uploads a model again and again. Its collector weighs only the handles, not the
// buffers behind them, and so never sees a reason to run. The buffers are in host memory, so that it needs no GPU.
// The fix: the collector counts the buffers too.

#include <algorithm>
#include <memory>
#include <vector>

#include "harness.hpp"

struct Array {
    std::vector<char> buffer;
    bool reachable = true;
};

class Runtime {
  public:
    explicit Runtime(bool weighs_buffers) : weighs_buffers_(weighs_buffers) {}

    Array* upload(std::size_t bytes) {
        pressure_ += sizeof(Array) + (weighs_buffers_ ? bytes : 0);
        if (pressure_ > 32 * MIB) collect();
        heap_.push_back(std::make_unique<Array>(Array{std::vector<char>(bytes, 1)}));
        return heap_.back().get();
    }

  private:
    void collect() {
        const auto garbage = [](const std::unique_ptr<Array>& array) { return !array->reachable; };
        heap_.erase(std::remove_if(heap_.begin(), heap_.end(), garbage), heap_.end());
        pressure_ = 0;
    }

    const bool weighs_buffers_;
    std::vector<std::unique_ptr<Array>> heap_;
    std::size_t pressure_ = 0;
};

int main(int count, char** arguments) {
    Harness harness(count, arguments);
    Runtime runtime(harness.fixed);
    long uploads = 0;
    while (harness.next_round(0.2)) {
        Array* model = runtime.upload(8 * MIB);
        uploads += model->buffer.back();
        model->reachable = false;
    }
    std::printf("uploads: %ld\n", uploads);
}
