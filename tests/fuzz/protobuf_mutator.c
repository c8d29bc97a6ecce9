/* Changes one field of a protobuf message and mends the lengths around it. Plain byte changes
 * seldom get past the reader, and could not make a small number large. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5, LONGEST_VARINT = 10, MAX_DEPTH = 16 };

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    unsigned seed;
} message;

/* Offsets of its key, of what follows the key, of its content, and of its end. */
typedef struct {
    int wire_type;
    size_t start, after_key, content, end;
} field;

static size_t pick(message *m, size_t choices) {
    return (size_t)rand_r(&m->seed) % choices;
}

static int64_t pick_number(message *m) {
    static const int powers[] = {8, 12, 16, 20, 30, 31, 32, 33, 36, 48, 62, 63};
    if (pick(m, 3))
        return (int64_t)pick(m, 22) - 5;
    uint64_t number = (UINT64_C(1) << powers[pick(m, sizeof powers / sizeof *powers)]) - pick(m, 2);
    return (int64_t)(pick(m, 3) ? number : 0 - number);
}

static bool read_varint(const message *m, size_t *at, size_t end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        uint8_t byte = m->bytes[(*at)++];
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return true;
    }
    return false;
}

static bool read_field(const message *m, size_t at, size_t end, field *found) {
    uint64_t key = 0, number = 0;
    found->start = at;
    if (!read_varint(m, &at, end, &key) || key < 8)
        return false;
    int type = found->wire_type = (int)(key & 7);
    found->after_key = at;
    bool fixed = type == FIXED64 || type == FIXED32;
    if (!fixed && ((type != VARINT && type != DELIMITED) || !read_varint(m, &at, end, &number)))
        return false;
    uint64_t length = type == FIXED64 ? 8 : type == FIXED32 ? 4 : type == DELIMITED ? number : 0;
    found->content = at;
    found->end = at + length;
    return length <= end - at;
}

/* Prefers long fields, which hold more to change. False if the bytes are not a message. */
static bool pick_field(message *m, size_t at, size_t end, field *chosen) {
    size_t total = 0;
    for (field next; at < end; at = next.end) {
        if (!read_field(m, at, end, &next))
            return false;
        size_t weight = 8 + next.end - next.content;
        total += weight;
        if (pick(m, total) < weight)
            *chosen = next;
    }
    return total > 0;
}

static void splice(message *m, size_t start, size_t end, const uint8_t *bytes, size_t size) {
    if (m->size - (end - start) + size > m->capacity)
        return;
    memmove(m->bytes + start + size, m->bytes + end, m->size - end);
    memmove(m->bytes + start, bytes, size);
    m->size += size - (end - start);
}

static void put_varint(message *m, size_t start, size_t end, uint64_t value) {
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 128; value >>= 7)
        bytes[size++] = (uint8_t)(value | 128);
    bytes[size++] = (uint8_t)value;
    splice(m, start, end, bytes, size);
}

static void mutate_bytes(message *m, size_t start, size_t end) {
    size_t words = (end - start) / 8;
    int64_t number = pick_number(m);
    if (words && (end - start) % 8 == 0)
        memcpy(m->bytes + start + 8 * pick(m, words), &number, 8);
    else if (end > start)
        LLVMFuzzerMutate(m->bytes + start, end - start, end - start);
}

static void mutate_field(message *m, const field *chosen, int depth) {
    size_t action = pick(m, 24), size_before = m->size;
    field inner;
    if (action == 0)
        splice(m, chosen->start, chosen->end, m->bytes, 0);
    else if (action == 1)
        splice(m, chosen->end, chosen->end, m->bytes + chosen->start, chosen->end - chosen->start);
    else if (chosen->wire_type == VARINT)
        put_varint(m, chosen->after_key, chosen->end, (uint64_t)pick_number(m));
    else if (chosen->wire_type != DELIMITED || depth == MAX_DEPTH ||
             !pick_field(m, chosen->content, chosen->end, &inner))
        mutate_bytes(m, chosen->content, chosen->end);
    else {
        mutate_field(m, &inner, depth + 1);
        put_varint(m, chosen->after_key, chosen->content,
                   chosen->end - chosen->content + m->size - size_before);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    message m = {bytes, size, capacity, seed};
    field chosen;
    if (size > capacity || pick(&m, 6) == 0 || !pick_field(&m, 0, size, &chosen))
        return LLVMFuzzerMutate(bytes, size, capacity);
    mutate_field(&m, &chosen, 0);
    return m.size;
}
