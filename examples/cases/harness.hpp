// What the C++ example needs beside its leak: options, and caps on time and memory.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

constexpr std::size_t MIB = 1 << 20;

class Harness {
  public:
    bool fixed = false;

    Harness(int count, char** arguments) {
        for (int i = 1; i < count; ++i) {
            const std::string name = arguments[i];
            if (name == "--fixed") {
                fixed = true;
            } else if (name == "--seconds" && i + 1 < count) {
                seconds_ = std::atof(arguments[++i]);
            } else if (name == "--max-mib" && i + 1 < count) {
                max_mib_ = std::atol(arguments[++i]);
            } else {
                std::fprintf(stderr, "usage: %s [--fixed] [--seconds 60] [--max-mib 4096]\n", arguments[0]);
                std::exit(2);
            }
        }
    }

    // Allows one round every `period` seconds, until a cap is reached.
    bool next_round(double period) {
        std::this_thread::sleep_until(start_ + Seconds(period * rounds_++));
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        return Clock::now() - start_ < Seconds(seconds_) && usage.ru_maxrss / 1024 < max_mib_;
    }

  private:
    using Clock = std::chrono::steady_clock;
    using Seconds = std::chrono::duration<double>;

    const Clock::time_point start_ = Clock::now();
    double seconds_ = 60;
    long max_mib_ = 4096;
    long rounds_ = 0;
};
