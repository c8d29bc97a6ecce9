// What stands for the epilogue or the tensor of a stage that a kernel does not have. Only branches
// that `if constexpr` discards name them.
#pragma once

struct NoConstants {
    DEVICE void fetch_constants(const Arguments &, Index) {}
    DEVICE int take_offset(int) {
        return 0;
    }
};

struct NoOperands {
    DEVICE void fetch(const Arguments &, Index, Index) {}
    template <int Count>
    static DEVICE void prefetch(const Arguments &, Index, Index) {}
};

struct NoResults {
    template <class Results>
    DEVICE operator Results() const {
        return {};
    }
};

struct NoSteps : NoConstants, NoOperands {
    typedef NoConstants Constants;
    typedef NoOperands Operands;
    typedef NoResults Results;
    DEVICE float at(const Arguments &, float, int) const {
        return 0;
    }
    DEVICE NoResults results(const Arguments &, const void *) const {
        return {};
    }
};

struct NoTensor {
    static DEVICE Vector<float, 1> load(const Arguments &, Index, Index) {
        return {};
    }
    template <class Values>
    static DEVICE void store(const Arguments &, Index, Index, const Values &) {}
};
