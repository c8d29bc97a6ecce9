// The factors of a product. They have the type of its sums. With IN_WORDS each holds the bytes of
// four channels.
#pragma once

constexpr int FACTOR_CHANNELS = IN_WORDS ? 4 : 1;

DEVICE Result add_product(Result sum, Result input, Result weight) {
#if IN_WORDS
    return dot_bytes(input, weight, sum);
#else
    return sum + input * weight;
#endif
}

template <class Loaded>
DEVICE Result input_factor([[maybe_unused]] const Arguments &args, const Loaded &vector,
                           int index) {
    if constexpr (IN_WORDS)
        return vector.parts[index];
    else if constexpr (CENTRES_INPUT)
        return vector[index] - (int)INPUT_ZERO;
    else
        return vector[index];
}
