// Instructions of a whole warp, with the fragment layouts of the PTX manual.
#include <cmath>
#include <cstdint>
#include <cstring>

#include "emulator.h"

namespace {

constexpr int ROWS = 16, DEPTH_BYTES = 32, MAX_DEPTH = 32;

template <class To, class From>
To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

float half_to_float(unsigned short bits) {
    unsigned magnitude = (bits & 0x7fffU) << 13;
    float value = (bits & 0x7c00) == 0x7c00 ? bits_as<float>(magnitude | 0x7f800000U)
                                            : bits_as<float>(magnitude) * 0x1p112F;
    return bits & 0x8000 ? -value : value;
}

unsigned short float_to_half(float value) {
    unsigned sign = bits_as<unsigned>(value) >> 16 & 0x8000;
    float magnitude = std::fabs(value);
    if (!(magnitude < 65520))
        return std::isnan(value) ? 0x7fff : sign | 0x7c00;
    if (magnitude < 0x1p-14F)
        return sign | static_cast<unsigned>(std::rint(magnitude * 0x1p24F));
    unsigned rebased = bits_as<unsigned>(magnitude) - (112U << 23);
    return sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
}

float e4m3_to_float(unsigned char bits) {
    int exponent = bits >> 3 & 15, fraction = bits & 7;
    float value =
        std::ldexp(static_cast<float>(exponent > 0 ? 8 + fraction : 2 * fraction), exponent - 10);
    return (bits & 0x7f) == 0x7f ? NAN : bits & 0x80 ? -value : value;
}

// Waits for the other lanes. The last to arrive runs `execute` for all.
template <class Execute>
void converge(const char *instruction, const Operands &operands, Execute execute) {
    Warp &warp = running->block->warps[running->index / WARP];
    if (warp.arrived > 0 && warp.instruction != instruction)
        fault("a warp diverged between %s and %s", warp.instruction, instruction);
    warp.instruction = instruction;
    warp.lanes[running->index % WARP] = operands;
    if (++warp.arrived < WARP) {
        wait_for_change(&warp.phase, instruction);
        return;
    }
    execute(warp);
    warp.arrived = 0;
    warp.phase++;
}

void sync_warp() {
    converge("__syncwarp", {}, [](Warp &) {});
}

unsigned shuffle(unsigned value, int source_lane) {
    unsigned result = 0;
    converge(
        "shuffle", {&result, nullptr, {value, static_cast<unsigned>(source_lane)}}, [](Warp &warp) {
            for (Operands &lane : warp.lanes)
                *static_cast<unsigned *>(lane.result) = warp.lanes[lane.words[1] % WARP].words[0];
        });
    return result;
}

void load_matrices(unsigned *words, const void *shared_row, bool transposed) {
    check_shared(shared_row, 16, 16, "ldmatrix");
    converge("ldmatrix", {words, shared_row, {}}, [transposed](Warp &warp) {
        auto element = [&](int matrix, int row, int column) -> unsigned {
            const void *start = warp.lanes[8 * matrix + (transposed ? column : row)].address;
            return static_cast<const unsigned short *>(start)[transposed ? row : column];
        };
        for (int lane = 0; lane < WARP; lane++)
            for (int matrix = 0; matrix < 4; matrix++)
                static_cast<unsigned *>(warp.lanes[lane].result)[matrix] =
                    element(matrix, lane / 4, lane % 4 * 2) |
                    element(matrix, lane / 4, lane % 4 * 2 + 1) << 16;
    });
}

int lanes_in_word(Operand type) {
    return type == Operand::TF32 ? 1 : type == Operand::F16 ? 2 : 4;
}

enum class Side { LEFT, RIGHT };

float element_of(Operand type, Side side, unsigned bits) {
    switch (type) {
    case Operand::TF32: return bits_as<float>(bits & 0xffffe000U);
    case Operand::F16: return half_to_float(bits);
    case Operand::E4M3: return e4m3_to_float(bits);
    default:
        return side == Side::LEFT ? static_cast<float>(bits & 0xff) : static_cast<int8_t>(bits);
    }
}

// 32 bytes of depth.
struct Line {
    float values[MAX_DEPTH];

    void set_word(Operand type, Side side, size_t position, unsigned word) {
        int lanes = lanes_in_word(type);
        for (int i = 0; i < lanes; i++)
            values[position * lanes + i] = element_of(type, side, word >> i * 32 / lanes);
    }
};

// Fills ROWS rows of `columns` products.
void multiply(Operand type, const Warp &warp, const Line *b, int columns, double *products) {
    Line rows[ROWS];
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++)
            rows[lane / 4 + i % 2 * 8].set_word(type, Side::LEFT, lane % 4 + i / 2 * 4,
                                                warp.lanes[lane].words[i]);
    int depth = DEPTH_BYTES / 4 * lanes_in_word(type);
    double a[MAX_DEPTH][ROWS];
    for (int k = 0; k < depth; k++)
        for (int row = 0; row < ROWS; row++)
            a[k][row] = rows[row].values[k];
    for (int column = 0; column < columns; column++) {
        double sums[ROWS] = {};
        for (int k = 0; k < depth; k++)
            for (int row = 0; row < ROWS; row++)
                sums[row] += a[k][row] * b[column].values[k];
        for (int row = 0; row < ROWS; row++)
            products[row * columns + column] = sums[row];
    }
}

// Tensor cores truncate as they accumulate, and keep fewer bits of FP8's sums.
float add_truncating(Operand type, float sum, double product) {
    double exact = sum + product;
    if (std::isnan(exact))
        return NAN;
    int kept = type == Operand::E4M3 ? 13 : 23;
    uint64_t lost = (uint64_t{1} << (52 - kept)) - 1;
    return static_cast<float>(bits_as<double>(bits_as<uint64_t>(exact) & ~lost));
}

void accumulate(Operand type, void *sums, int lane, const double *products, int columns) {
    for (int i = 0; i < columns / 2; i++) {
        int row = lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        double product = products[row * columns + column];
        if (type == Operand::U8)
            static_cast<unsigned *>(sums)[i] += static_cast<int>(product);
        else
            static_cast<float *>(sums)[i] =
                add_truncating(type, static_cast<float *>(sums)[i], product);
    }
}

void mma(Operand type, void *sums, const unsigned *a, unsigned b0, unsigned b1) {
    converge("mma", {sums, nullptr, {a[0], a[1], a[2], a[3], b0, b1}}, [type](Warp &warp) {
        constexpr int COLUMNS = 8;
        Line b[COLUMNS];
        for (int lane = 0; lane < WARP; lane++)
            for (int i = 0; i < 2; i++)
                b[lane / 4].set_word(type, Side::RIGHT, lane % 4 + 4 * i,
                                     warp.lanes[lane].words[4 + i]);
        double products[ROWS * COLUMNS];
        multiply(type, warp, b, COLUMNS, products);
        for (int lane = 0; lane < WARP; lane++)
            accumulate(type, warp.lanes[lane].result, lane, products, COLUMNS);
    });
}

// Columns are 128 bytes apart, and bits 7 to 9 of an address are XORed into bits 4 to 6.
std::vector<char> read_swizzled(const void *b, size_t columns) {
    std::vector<char> bytes(columns * DEPTH_BYTES);
    for (size_t chunk = 0; chunk < 2 * columns; chunk++) {
        const char *plain = static_cast<const char *>(b) + chunk / 2 * 128 + chunk % 2 * 16;
        auto address = reinterpret_cast<intptr_t>(plain);
        const char *swizzled = plain + ((address ^ (address >> 7 & 7) << 4) - address);
        check_shared(swizzled, 16, 16, "wgmma");
        memcpy(&bytes[16 * chunk], swizzled, 16);
    }
    return bytes;
}

void begin_product(Operand type, int columns, Warp &warp) {
    const void *b = warp.lanes[0].address;
    if (reinterpret_cast<uintptr_t>(b) % 1024 > 128 - DEPTH_BYTES)
        fault("wgmma's matrix does not start in the first line of a 1024-byte swizzle pattern");
    Product &product = warp.products.emplace_back();
    product.type = type;
    product.b = read_swizzled(b, columns);
    product.b_address = b;
    product.columns = columns;
    product.group = warp.product_groups;
    for (int lane = 0; lane < WARP; lane++) {
        if (warp.lanes[lane].address != b)
            fault("the lanes of a warp gave wgmma different matrices");
        product.sums[lane] = static_cast<float *>(warp.lanes[lane].result);
    }
    std::vector<Line> lines(columns);
    for (size_t i = 0; i < product.b.size() / 4; i++) {
        unsigned word = 0;
        memcpy(&word, &product.b[4 * i], 4);
        lines[i / 8].set_word(type, Side::RIGHT, i % 8, word);
    }
    product.values.resize(static_cast<size_t>(ROWS) * columns);
    multiply(type, warp, lines.data(), columns, product.values.data());
}

void wgmma(Operand type, int columns, void *sums, const unsigned *a, const void *b) {
    if (machine.block_size.x < (running->index / 128 + 1) * 128)
        fault("wgmma in an incomplete warpgroup");
    converge("wgmma", {sums, b, {a[0], a[1], a[2], a[3]}},
             [=](Warp &warp) { begin_product(type, columns, warp); });
}

void end_product_group() {
    converge("end_product_group", {}, [](Warp &warp) { warp.product_groups++; });
}

void wait_for_products(int pending) {
    converge("wait_for_products", {}, [pending](Warp &warp) {
        auto next = warp.products.begin();
        for (; next != warp.products.end() && next->group < warp.product_groups - pending; ++next) {
            if (read_swizzled(next->b_address, next->columns) != next->b)
                fault("shared memory changed under a wgmma that was still running");
            for (int lane = 0; lane < WARP; lane++)
                accumulate(next->type, next->sums[lane], lane, next->values.data(), next->columns);
        }
        warp.products.erase(warp.products.begin(), next);
    });
}

} // namespace

void install_warp_instructions() {
    machine.half_to_float = half_to_float;
    machine.float_to_half = float_to_half;
    machine.sync_warp = sync_warp;
    machine.shuffle = shuffle;
    machine.load_matrices = load_matrices;
    machine.mma = mma;
    machine.wgmma = wgmma;
    machine.end_product_group = end_product_group;
    machine.wait_for_products = wait_for_products;
}
