/* Counts the blocks of a scan. Only the lengths of its codes matter, so one look-up passes over
 * several, and this takes a fraction of the time of decoding. */
#include "image/jpeg.h"

#include <endian.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

enum { FIRST_RESTART = 0xD0, RESTART_MARKERS = 8, END_OF_IMAGE = 0xD9 };
enum { WINDOW_BITS = 11, WINDOWS = 1 << WINDOW_BITS, MOST_AC_BITS = 10 };
/* Places within a block. A bad code ends it between the two, where no sound one does. */
enum { BLOCK_SIZE = 64, BAD_CODE = 64, ENDED_EARLY = 128 };
enum { MOST_BLOCKS = 6, PADDING = MOST_BLOCKS * 256 }; /* more than the bytes of an MCU */

/* Over codes, and the bits of the values that follow them. */
typedef struct {
    uint8_t bits; /* 0 if the window holds no whole code */
    uint8_t coefficients;
} step;

typedef struct {
    step all;
    uint8_t before_last; /* coefficients; the block must not end within them */
    uint8_t padding;
} stride;

typedef struct {
    stride strides[WINDOWS]; /* for AC tables */
    step steps[WINDOWS];
    uint8_t code_bits[WINDOWS];
    const uint8_t *definition;
    bool is_ac;
} table;

typedef struct {
    table dc[CV_JPEG_TABLES], ac[CV_JPEG_TABLES];
    struct {
        const table *dc, *ac;
    } blocks[MOST_BLOCKS]; /* of an MCU */
    int block_count;
    uint8_t interval[]; /* the bytes up to the next marker, unescaped */
} checker;

static step step_for(const table *table, int code_bits, int symbol) {
    int zeros = symbol >> 4, value_bits = symbol & 15;
    bool is_sound =
        !table->is_ac || (value_bits <= MOST_AC_BITS && (value_bits || zeros % 15 == 0));
    int coefficients = table->is_ac && symbol == 0 ? ENDED_EARLY : zeros + 1;
    return is_sound ? (step){(uint8_t)(code_bits + value_bits), (uint8_t)coefficients}
                    : (step){1, BAD_CODE};
}

static void fill_steps(table *table) {
    const uint8_t *symbol = table->definition + CV_JPEG_LONGEST_CODE;
    step *next = table->steps;
    for (int bits = 1; bits <= WINDOW_BITS; bits++)
        for (int code = 0; code < table->definition[bits - 1]; code++) {
            step own = step_for(table, bits, *symbol++);
            memset(table->code_bits + (next - table->steps), bits, WINDOWS >> bits);
            for (int window = 0; window < WINDOWS >> bits; window++)
                *next++ = own;
        }
    memset(next, 0, (size_t)(table->steps + WINDOWS - next) * sizeof *next);
}

static void fill_strides(table *table) {
    for (unsigned window = 0; window < WINDOWS; window++) {
        stride own = {table->steps[window], table->steps[window].bits ? 0 : BLOCK_SIZE, 0};
        while (own.all.bits && own.all.bits < WINDOW_BITS && own.all.coefficients < BLOCK_SIZE) {
            unsigned rest = (window << own.all.bits) % WINDOWS;
            step next = table->steps[rest];
            if (!next.bits || table->code_bits[rest] > WINDOW_BITS - own.all.bits)
                break;
            own.before_last = own.all.coefficients;
            own.all.bits += next.bits;
            own.all.coefficients += next.coefficients;
        }
        table->strides[window] = own;
    }
}

static void fill_table(table *table, const uint8_t *definition, bool is_ac) {
    table->definition = definition;
    table->is_ac = is_ac;
    if (definition)
        fill_steps(table);
    if (definition && is_ac)
        fill_strides(table);
}

static step long_step(const table *table, uint64_t ahead) {
    const uint8_t *symbols = table->definition + CV_JPEG_LONGEST_CODE;
    uint64_t first = 0;
    for (int bits = 1; bits <= CV_JPEG_LONGEST_CODE; bits++) {
        uint64_t rank = (ahead >> (64 - bits)) - first, count = table->definition[bits - 1];
        if (rank < count)
            return step_for(table, bits, symbols[rank]);
        symbols += count;
        first = (first + count) * 2;
    }
    return (step){1, BAD_CODE};
}

static inline step next_step(const table *table, uint64_t ahead) {
    step found = table->steps[ahead >> (64 - WINDOW_BITS)];
    return found.bits ? found : long_step(table, ahead);
}

typedef struct {
    const uint8_t *next;
    uint64_t ahead; /* from the highest bit */
    unsigned held;
} bit_reader;

/* Leaves at least 56 bits, which is enough for two steps. */
static inline void refill(bit_reader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, sizeof word);
    reader->ahead |= be64toh(word) >> reader->held;
    reader->next += (63 - reader->held) / 8;
    reader->held |= 56;
}

static inline unsigned take(bit_reader *reader, step taken) {
    reader->ahead <<= taken.bits;
    reader->held -= taken.bits;
    return taken.coefficients;
}

static inline unsigned take_stride(bit_reader *reader, const table *ac, unsigned place) {
    const stride *own = &ac->strides[reader->ahead >> (64 - WINDOW_BITS)];
    if (__builtin_expect(place + own->before_last >= BLOCK_SIZE, 0))
        return take(reader, next_step(ac, reader->ahead));
    return take(reader, own->all);
}

static inline bool pass_block(bit_reader *reader, const table *dc, const table *ac) {
    refill(reader);
    unsigned place = take(reader, next_step(dc, reader->ahead));
    if (place == BAD_CODE)
        return false;
    while ((place += take_stride(reader, ac, place)) < BLOCK_SIZE) {
        refill(reader);
        if ((place += take_stride(reader, ac, place)) >= BLOCK_SIZE)
            break;
    }
    return place == BLOCK_SIZE || place >= ENDED_EARLY;
}

static bool holds_exactly(const checker *checker, int64_t mcus, int64_t bytes) {
    bit_reader reader = {.next = checker->interval};
    int64_t spare_bits = 0;
    while (mcus-- && spare_bits >= 0) {
        for (int i = 0; i < checker->block_count; i++)
            if (!pass_block(&reader, checker->blocks[i].dc, checker->blocks[i].ac))
                return false;
        spare_bits = 8 * (bytes - (reader.next - checker->interval)) + reader.held;
    }
    return spare_bits >= 0 && spare_bits < 8;
}

/* Copies the bytes before the next marker, and moves past that. Gives -1 if there is none. */
static int take_interval(const uint8_t **next, const uint8_t *end, uint8_t *interval,
                         int64_t *bytes) {
    *bytes = 0;
    for (const uint8_t *escape; (escape = memchr(*next, 0xFF, (size_t)(end - *next)));) {
        if (escape + 1 == end)
            break;
        memcpy(interval + *bytes, *next, (size_t)(escape + 1 - *next));
        *bytes += escape - *next + (escape[1] == 0);
        *next = escape + 2;
        if (escape[1] != 0) {
            memset(interval + *bytes, 0, PADDING);
            return escape[1];
        }
    }
    return -1;
}

static const uint8_t *check_intervals(checker *checker, const cv_jpeg *jpeg) {
    const uint8_t *next = jpeg->scan;
    for (int64_t left = jpeg->mcus, number = 0; left > 0; number++) {
        int64_t mcus = cv_min(left, jpeg->mcus_between_restarts), bytes = 0;
        left -= mcus;
        int64_t marker = left ? FIRST_RESTART + number % RESTART_MARKERS : END_OF_IMAGE;
        if (take_interval(&next, jpeg->end, checker->interval, &bytes) != marker ||
            !holds_exactly(checker, mcus, bytes))
            return NULL;
    }
    return next;
}

const uint8_t *cv_jpeg_check_scan(const cv_jpeg *jpeg) {
    checker *checker = cv_alloc_data(sizeof *checker + (size_t)(jpeg->end - jpeg->scan) + PADDING);
    if (!checker)
        return NULL;
    for (int i = 0; i < CV_JPEG_TABLES; i++) {
        fill_table(&checker->dc[i], jpeg->dc_tables[i], false);
        fill_table(&checker->ac[i], jpeg->ac_tables[i], true);
    }
    checker->block_count = 0;
    for (int i = 0; i < jpeg->component_count; i++)
        for (int block = 0; block < jpeg->components[i].blocks; block++) {
            checker->blocks[checker->block_count].dc = &checker->dc[jpeg->components[i].dc_table];
            checker->blocks[checker->block_count++].ac = &checker->ac[jpeg->components[i].ac_table];
        }
    const uint8_t *end = check_intervals(checker, jpeg);
    cv_free(checker);
    return end;
}
