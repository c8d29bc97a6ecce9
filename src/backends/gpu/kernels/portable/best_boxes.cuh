// Greedy suppression, with a block for each image. Each round takes the best candidates that are
// left, one for each thread at most, sorts them, and decides about them 32 at a time.
#pragma once

constexpr int GROUP = 16, GROUPS = THREADS / GROUP, BATCH = 12, WORD = 32;

// A better candidate has a larger key: its score, and then its position from the end. 0 is none.
typedef unsigned long long Key;

struct alignas(16) Box {
    float low[2], high[2], area, category;
};

static_assert(sizeof(Box) == BOX_BYTES, "the host allows another size");

struct Shared {
    Box boxes[THREADS];
    Key keys[THREADS], bar;
    int counts[THREADS], group_counts[GROUPS];
    unsigned rivals[THREADS];
};

struct Sums {
    int before, total; // of the threads' counts
};

DEVICE Sums add_up(Shared &shared, int count) {
    const int thread = threadIdx.x, group = thread / GROUP;
    __syncthreads();
    shared.counts[thread] = count;
    __syncthreads();
    Sums sums = {};
#pragma unroll
    for (int i = 0; i < GROUP; i++)
        sums.before += i < thread % GROUP ? shared.counts[group * GROUP + i] : 0;
    if (thread % GROUP == GROUP - 1)
        shared.group_counts[group] = sums.before + count;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < GROUPS; i++) {
        sums.before += i < group ? shared.group_counts[i] : 0;
        sums.total += shared.group_counts[i];
    }
    return sums;
}

DEVICE int count_better(const Shared &shared, int count, Key key) {
    int better = 0;
#pragma unroll 8
    for (int i = 0; i < count; i++)
        better += shared.keys[i] > key;
    return better;
}

// Visits this thread's share of the keys from `least` up to `most`. Scores are fetched a batch at a
// time, so that no load waits for the branch before it.
template <class Visit>
DEVICE void for_each_key(const Arguments &args, Key least, Key most, Visit visit) {
    const Index image = blockIdx.x;
    for (Index first = threadIdx.x; first < BOXES; first += BATCH * THREADS) {
        float scores[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Index position = fn_min(first + i * THREADS, Index(BOXES - 1));
            scores[i] = load_element(SCORES + image * SCORES_STEP_0 + position * SCORES_STEP_1);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Index position = first + i * THREADS;
            Key key = (Key)__float_as_uint(scores[i]) << 32 | ~(unsigned)position;
            if (position < BOXES && scores[i] > (float)MIN_SCORE && key >= least && key <= most)
                visit(key);
        }
    }
}

struct Round {
    int count;
    Key least; // that it takes; 1 if it takes all that are left
};

// Lists its keys in shared memory. If too many are left, the bar is one of the threads' best: the
// median of those usually leaves about two thirds of a block.
DEVICE Round take_best(const Arguments &args, Shared &shared, Key most) {
    Key best = 0, least = 1;
    int count = 0;
    for_each_key(args, least, most, [&](Key key) {
        best = key > best ? key : best;
        count++;
    });
    Sums sums = add_up(shared, count);
    if (sums.total > THREADS) {
        shared.keys[threadIdx.x] = best;
        int bests = add_up(shared, best != 0).total, rank = count_better(shared, THREADS, best);
        for (int wanted = bests / 2; sums.total > THREADS; wanted /= 2) {
            if (best != 0 && rank == wanted)
                shared.bar = best;
            __syncthreads();
            least = shared.bar;
            count = 0;
            for_each_key(args, least, most, [&](Key) { count++; });
            sums = add_up(shared, count);
        }
    }
    if (count > 0)
        for_each_key(args, least, most, [&](Key key) { shared.keys[sums.before++] = key; });
    __syncthreads();
    return {sums.total, least};
}

// Thread i gets the key of rank i.
DEVICE Key sort(Shared &shared, int count) {
    const int thread = threadIdx.x;
    const Key key = thread < count ? shared.keys[thread] : 0;
    const int rank = thread < count ? count_better(shared, count, key) : thread;
    __syncthreads();
    shared.keys[rank] = key;
    __syncthreads();
    return shared.keys[thread];
}

struct Row {
    float fields[6]; // corners, score and class
};

DEVICE Row read_row(const Arguments &args, Key key) {
    const Index image = blockIdx.x, position = ~(unsigned)key;
    Row row;
#pragma unroll
    for (int i = 0; i < 4; i++)
        row.fields[i] = load_element(CORNERS + image * CORNERS_STEP_0 + position * CORNERS_STEP_1 +
                                     i * CORNERS_STEP_2);
    row.fields[4] = __uint_as_float((unsigned)(key >> 32));
    row.fields[5] = load_element(CLASSES + image * CLASSES_STEP_0 + position * CLASSES_STEP_1);
    return row;
}

DEVICE void write_row(const Arguments &args, int place, const Row &row) {
    const Index image = blockIdx.x;
#pragma unroll
    for (int i = 0; i < 6; i++)
        store_element(ROWS + image * ROWS_STEP_0 + place * ROWS_STEP_1 + i * ROWS_STEP_2,
                      row.fields[i]);
}

DEVICE Box box_of(const Row &row) {
    const float *at = row.fields;
    return {{fminf(at[0], at[2]), fminf(at[1], at[3])},
            {fmaxf(at[0], at[2]), fmaxf(at[1], at[3])},
            fabsf(at[2] - at[0]) * fabsf(at[3] - at[1]),
            at[5]};
}

DEVICE bool overlaps(const Box &a, const Box b, float most) {
    float common = 1;
#pragma unroll
    for (int axis = 0; axis < 2; axis++)
        common *= fmaxf(fminf(a.high[axis], b.high[axis]) - fmaxf(a.low[axis], b.low[axis]), 0.0f);
    // Few pairs get as far as the division.
    const float both = a.area + b.area - common;
    return ((a.category == b.category) & (common > 0.99f * most * both)) && common / both > most;
}

// Has a bit for each of the boxes that overlaps `box`.
DEVICE unsigned find_rivals(const Box &box, const Box *boxes, float max_overlap) {
    unsigned rivals = 0;
#pragma unroll 8
    for (int bit = 0; bit < WORD; bit++)
        rivals |= (unsigned)overlaps(box, boxes[bit], max_overlap) << bit;
    return rivals;
}

// Within a word, a box is kept unless a rival has been. One that is out already is its own rival.
DEVICE bool survives(Shared &shared, const Box &box, bool is_candidate, int count,
                     float max_overlap) {
    const int thread = threadIdx.x, own_first = thread / WORD * WORD;
    const unsigned own_bit = 1u << thread % WORD;
    shared.boxes[thread] = box;
    __syncthreads();
    for (int first = 0; first < count; first += WORD) {
        const bool is_open = is_candidate && first <= own_first;
        const unsigned rivals = is_open ? find_rivals(box, shared.boxes + first, max_overlap) : 0;
        if (first == own_first)
            shared.rivals[thread] = is_candidate ? rivals & (own_bit - 1) : own_bit;
        __syncthreads();
        if (!is_open)
            continue;
        unsigned kept = 0;
#pragma unroll
        for (int bit = 0; bit < WORD; bit++)
            kept |= shared.rivals[first + bit] & (kept | 1u << bit) ? 0 : 1u << bit;
        is_candidate = first == own_first ? kept & own_bit : !(kept & rivals);
    }
    return is_candidate;
}

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Shared shared;
    start_dependents();
    wait_for_inputs();
    Box *const kept_boxes = (Box *)KEPT_BOXES + (Index)blockIdx.x * ROOM;
    int kept = 0;
    for (Key most = ~Key(0); most != 0 && kept < COUNT;) {
        const Round round = take_best(args, shared, most);
        const Key key = sort(shared, round.count);
        const Row row = key ? read_row(args, key) : Row{};
        const Box box = box_of(row);
        bool is_candidate = key != 0;
#pragma unroll 8
        for (int i = 0; i < kept; i++)
            is_candidate &= !overlaps(box, kept_boxes[i], (float)MAX_OVERLAP);
        const bool is_kept = survives(shared, box, is_candidate, round.count, (float)MAX_OVERLAP);
        const Sums sums = add_up(shared, is_kept);
        if (is_kept && kept + sums.before < COUNT) {
            kept_boxes[kept + sums.before] = box;
            write_row(args, kept + sums.before, row);
        }
        kept += sums.total;
        most = round.least - 1;
    }
    for (int place = kept + threadIdx.x; place < COUNT; place += THREADS)
        write_row(args, place, Row{});
}
