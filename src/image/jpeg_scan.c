/* Counts the blocks of a scan. Only the lengths of its codes matter, so one look-up passes over
 * several. Each look-up waits for the one before it, so a few parts of the scan are walked at once.
 * Their walkers start from a guess, which does no harm: Huffman codes soon fall into step. */
#include "image/jpeg.h"

#include <endian.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

enum { FIRST_RESTART = 0xD0, RESTART_MARKERS = 8, END_OF_IMAGE = 0xD9 };
enum { BLOCK_SIZE = 64, MOST_BLOCKS = 6, MOST_AC_BITS = 10 };
enum { WINDOW_BITS = 11, WINDOWS = 1 << WINDOW_BITS, MOST_STEP_BITS = 28, PADDING = 16 };
enum { PARTS = 4, LEAST_PART_BITS = 4096 };

/* Over codes, and the bits of the values that follow them. */
typedef union {
    struct {
        uint8_t bits, coefficients;
        bool ends_block;
    };
    uint32_t all; /* for adding two steps */
} step;

static const step NO_STEP = {.all = 0}, BAD_STEP = {{1, BLOCK_SIZE + 1, false}};

typedef struct {
    step steps[2 * WINDOWS]; /* those for windows of n bits start at 2^n */
    const uint8_t *definition;
    bool is_ac;
} table;

/* The DC or the AC codes of one block of an MCU. */
typedef struct stage {
    const table *table;
    const struct stage *next[2]; /* if the block goes on, and if it has ended */
} stage;

typedef struct {
    table dc[CV_JPEG_TABLES], ac[CV_JPEG_TABLES];
    stage stages[MOST_BLOCKS][2];
    int block_count; /* of an MCU */
    uint8_t bytes[]; /* of the intervals that are being checked, unescaped */
} checker;

typedef struct {
    int64_t bit;
    const stage *stage;
    int64_t place; /* in the block */
    int64_t blocks, faults;
} walker;

static step step_for(const table *table, int code_bits, int symbol) {
    int zeros = symbol >> 4, value_bits = symbol & 15;
    if (table->is_ac && symbol == 0)
        return (step){{(uint8_t)code_bits, 0, true}};
    if (table->is_ac && (value_bits > MOST_AC_BITS || (!value_bits && zeros != 15)))
        return BAD_STEP;
    return (step){{(uint8_t)(code_bits + value_bits), (uint8_t)(zeros + 1), false}};
}

/* A window's step is that of its first code, and then that of the narrower window that is left. */
static void fill_windows(table *table, int width) {
    const uint8_t *symbol = table->definition + CV_JPEG_LONGEST_CODE;
    step *next = table->steps + (1 << width), *end = next + (1 << width);
    for (int bits = 1; bits <= width; bits++)
        for (int code = 0; code < table->definition[bits - 1]; code++) {
            step own = step_for(table, bits, *symbol++);
            bool joins = table->is_ac && !own.ends_block && own.coefficients < BLOCK_SIZE;
            int rests = 1 << (joins && own.bits < width ? width - own.bits : 0);
            for (int window = 0; window < 1 << (width - bits); window++)
                next++->all = own.all + table->steps[rests + (window & (rests - 1))].all;
        }
    while (next < end)
        *next++ = width < WINDOW_BITS ? NO_STEP : BAD_STEP;
}

static void fill_table(table *table, const uint8_t *definition, bool is_ac) {
    table->definition = definition;
    table->is_ac = is_ac;
    table->steps[1] = NO_STEP;
    for (int width = is_ac ? 1 : WINDOW_BITS; definition && width <= WINDOW_BITS; width++)
        fill_windows(table, width);
}

static step single_step(const table *table, uint64_t ahead) {
    const uint8_t *symbols = table->definition + CV_JPEG_LONGEST_CODE;
    uint64_t first = 0;
    for (int bits = 1; bits <= CV_JPEG_LONGEST_CODE; bits++) {
        uint64_t rank = (ahead >> (64 - bits)) - first, count = table->definition[bits - 1];
        if (rank < count)
            return step_for(table, bits, symbols[rank]);
        symbols += count;
        first = (first + count) * 2;
    }
    return BAD_STEP;
}

/* At least 57 bits, which is enough for two steps. */
static inline uint64_t bits_at(const uint8_t *bytes, int64_t bit) {
    uint64_t word;
    memcpy(&word, bytes + (bit >> 3), sizeof word);
    return be64toh(word) << (bit & 7);
}

/* Gives what is left of `ahead`. */
__attribute__((always_inline)) static inline uint64_t advance(walker *walker, uint64_t ahead) {
    const table *table = walker->stage->table;
    const step *found = &table->steps[WINDOWS + (ahead >> (64 - WINDOW_BITS))];
    int64_t bits = found->bits, ends = found->ends_block;
    int64_t place = walker->place + found->coefficients;
    if (__builtin_expect(place >= BLOCK_SIZE, 0)) { /* a full block, or a long or bad code */
        step one = single_step(table, ahead);
        bits = one.bits;
        place = walker->place + one.coefficients;
        ends = one.ends_block || place >= BLOCK_SIZE;
        walker->faults += place > BLOCK_SIZE;
    }
    walker->bit += bits;
    walker->place = place & (ends - 1);
    walker->blocks += ends;
    walker->stage = walker->stage->next[ends];
    return ahead << bits;
}

/* Takes `sure` to `end`, or a step past it. A guess led from `guess` to `outcome`: once the two
 * walkers meet, the rest of that way is known to be right. */
static void follow(walker *sure, walker guess, walker outcome, int64_t end, const uint8_t *bytes) {
    while (sure->bit < end) {
        if (guess.bit == sure->bit && guess.stage == sure->stage && guess.place == sure->place &&
            guess.bit < outcome.bit) {
            outcome.blocks += sure->blocks - guess.blocks;
            outcome.faults += sure->faults - guess.faults;
            *sure = outcome;
            guess.bit = INT64_MAX;
        } else {
            walker *last = guess.bit < sure->bit ? &guess : sure;
            advance(last, bits_at(bytes, last->bit));
        }
    }
}

/* Stops when any of them nears its end. */
static void walk_together(walker *given, const int64_t *ends, const uint8_t *bytes) {
    walker walkers[PARTS]; /* a copy that can stay in registers */
#pragma GCC unroll 8
    for (int i = 0; i < PARTS; i++)
        walkers[i] = given[i];
    for (int64_t pairs = 1; pairs > 0;) {
        pairs = INT64_MAX;
#pragma GCC unroll 8
        for (int i = 0; i < PARTS; i++)
            pairs = cv_min(pairs, (ends[i] - walkers[i].bit) / MOST_STEP_BITS / 2);
        for (int64_t left = pairs; left > 0; left--)
#pragma GCC unroll 8
            for (int i = 0; i < PARTS; i++)
                advance(&walkers[i], advance(&walkers[i], bits_at(bytes, walkers[i].bit)));
    }
#pragma GCC unroll 8
    for (int i = 0; i < PARTS; i++)
        given[i] = walkers[i];
}

static void walk_in_parts(walker *sure, int64_t end, const uint8_t *bytes) {
    int64_t part_bits = (end - sure->bit) / PARTS, ends[PARTS];
    if (part_bits < LEAST_PART_BITS)
        return;
    walker starts[PARTS], walkers[PARTS];
    for (int i = 0; i < PARTS; i++) {
        walkers[i] = starts[i] = (walker){sure->bit + i * part_bits, .stage = sure->stage};
        ends[i] = starts[i].bit + part_bits;
    }
    walk_together(walkers, ends, bytes);
    for (int i = 0; i < PARTS; i++)
        follow(sure, starts[i], walkers[i], ends[i], bytes);
}

/* Only the padding of a byte may follow the last block. */
static bool ends_exactly(walker walker, int64_t blocks, int64_t end, const uint8_t *bytes) {
    while (walker.blocks < blocks && walker.bit < end)
        advance(&walker, bits_at(bytes, walker.bit));
    return !walker.faults && walker.blocks == blocks && walker.bit <= end && walker.bit > end - 8;
}

/* Appends the bytes before the next marker, and moves past that. Gives -1 if there is none. */
static int take_interval(const uint8_t **next, const uint8_t *end, uint8_t *bytes, int64_t *size) {
    for (const uint8_t *escape; (escape = memchr(*next, 0xFF, (size_t)(end - *next)));) {
        if (escape + 1 == end)
            break;
        memcpy(bytes + *size, *next, (size_t)(escape + 1 - *next));
        *size += escape - *next + (escape[1] == 0);
        *next = escape + 2;
        if (escape[1] != 0) {
            memset(bytes + *size, 0, PADDING);
            return escape[1];
        }
    }
    return -1;
}

/* Restart markers cut a scan into intervals, whose walkers need no guess. */
static const uint8_t *check_intervals(checker *checker, const cv_jpeg *jpeg) {
    enum { MARGIN = 8 + MOST_STEP_BITS }; /* keeps walkers short of the last block's end */
    const uint8_t *next = jpeg->scan;
    int64_t each = jpeg->mcus_between_restarts;
    for (int64_t left = jpeg->mcus, number = 0; left > 0;) {
        int count = left > (PARTS - 1) * each ? PARTS : 1;
        int64_t size = 0, blocks[PARTS], stops[PARTS];
        walker walkers[PARTS];
        for (int i = 0; i < count; i++, left -= each, number++) {
            walkers[i] = (walker){8 * size, .stage = checker->stages[0]};
            int64_t marker = left > each ? FIRST_RESTART + number % RESTART_MARKERS : END_OF_IMAGE;
            if (take_interval(&next, jpeg->end, checker->bytes, &size) != marker)
                return NULL;
            blocks[i] = cv_min(left, each) * checker->block_count;
            stops[i] = 8 * size - MARGIN;
        }
        if (count == PARTS)
            walk_together(walkers, stops, checker->bytes);
        else
            walk_in_parts(walkers, stops[0], checker->bytes);
        for (int i = 0; i < count; i++)
            if (!ends_exactly(walkers[i], blocks[i], stops[i] + MARGIN, checker->bytes))
                return NULL;
    }
    return next;
}

static void link_stages(checker *checker, const cv_jpeg *jpeg) {
    int count = 0;
    for (int i = 0; i < jpeg->component_count; i++)
        for (int block = 0; block < jpeg->components[i].blocks; block++, count++) {
            bool is_last =
                i + 1 == jpeg->component_count && block + 1 == jpeg->components[i].blocks;
            stage *own = checker->stages[count], *next = checker->stages[is_last ? 0 : count + 1];
            own[0] = (stage){&checker->dc[jpeg->components[i].dc_table], {&own[1], next}};
            own[1] = (stage){&checker->ac[jpeg->components[i].ac_table], {&own[1], next}};
        }
    checker->block_count = count;
}

const uint8_t *cv_jpeg_check_scan(const cv_jpeg *jpeg) {
    checker *checker = cv_alloc_data(sizeof *checker + (size_t)(jpeg->end - jpeg->scan) + PADDING);
    if (!checker)
        return NULL;
    for (int i = 0; i < CV_JPEG_TABLES; i++) {
        fill_table(&checker->dc[i], jpeg->dc_tables[i], false);
        fill_table(&checker->ac[i], jpeg->ac_tables[i], true);
    }
    link_stages(checker, jpeg);
    const uint8_t *end = check_intervals(checker, jpeg);
    cv_free(checker);
    return end;
}
