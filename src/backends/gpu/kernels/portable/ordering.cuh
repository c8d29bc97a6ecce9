// The order in which NaN is larger than every number.
#pragma once

DEVICE bool is_larger(Result a, Result b) {
    return a > b || (a != a && b == b);
}
