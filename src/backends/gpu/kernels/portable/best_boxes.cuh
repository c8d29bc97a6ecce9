// Greedy suppression, with a block for each image and no sort. Each thread lists its share of the
// boxes that score enough. In each round the block finds the best that is left and keeps it, and
// each thread strikes from its list what that box overlaps.
#pragma once

constexpr int GROUP = 16, GROUPS = THREADS / GROUP, BATCH = 12, STRIKE_BATCH = 6;

struct alignas(16) Candidate {
    float corners[4], score, category; // as in a row of the result
    int position, unused;
};

static_assert(sizeof(Candidate) == CANDIDATE_BYTES, "the host allows another size");

// A score of 0 is no box.
struct alignas(8) Rank {
    float score;
    int position;
};

DEVICE Rank better(Rank a, Rank b) {
    return b.score > a.score || (b.score == a.score && b.position < a.position) ? b : a;
}

DEVICE Rank best_of(const Rank *ranks, int count) {
    Rank best = ranks[0];
#pragma unroll
    for (int i = 1; i < count; i++)
        best = better(best, ranks[i]);
    return best;
}

DEVICE float area_of(const Candidate &box) {
    return fabsf(box.corners[2] - box.corners[0]) * fabsf(box.corners[3] - box.corners[1]);
}

DEVICE float shared_length(const Candidate &a, const Candidate &b, int axis) {
    const float *p = a.corners + axis, *q = b.corners + axis;
    return fmaxf(fminf(fmaxf(p[0], p[2]), fmaxf(q[0], q[2])) -
                     fmaxf(fminf(p[0], p[2]), fminf(q[0], q[2])),
                 0.0f);
}

DEVICE bool overlaps(const Candidate &a, const Candidate &b, float most) {
    float shared = shared_length(a, b, 0) * shared_length(a, b, 1);
    return a.category == b.category && shared > 0 &&
           shared / (area_of(a) + area_of(b) - shared) > most;
}

// A thread's candidates, in the order of their positions, and the best of them.
struct List {
    Candidate *entries; // THREADS apart
    int length;
    Candidate best;

    DEVICE void add(const Candidate &box, bool is_in_place = false) {
        if (!is_in_place)
            entries[length * THREADS] = box;
        length++;
        if (box.score > best.score)
            best = box;
    }
};

DEVICE Candidate read_box(const Arguments &args, Index image, Index position, float score) {
    Candidate box = {{}, score, 0, (int)position, 0};
    box.category = load_element(CLASSES + image * CLASSES_STEP_0 + position * CLASSES_STEP_1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        box.corners[i] = load_element(CORNERS + image * CORNERS_STEP_0 + position * CORNERS_STEP_1 +
                                      i * CORNERS_STEP_2);
    return box;
}

// Scores are fetched a batch at a time, so that no load waits for the branch before it.
DEVICE List list_candidates(const Arguments &args, Index image) {
    List list = {(Candidate *)LISTS + image * ROOM + threadIdx.x, 0, {}};
    for (Index first = threadIdx.x; first < BOXES; first += BATCH * THREADS) {
        float scores[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Index position = fn_min(first + i * THREADS, Index(BOXES - 1));
            scores[i] = load_element(SCORES + image * SCORES_STEP_0 + position * SCORES_STEP_1);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (Index position = first + i * THREADS;
                position < BOXES && scores[i] > (float)MIN_SCORE)
                list.add(read_box(args, image, position, scores[i]));
    }
    return list;
}

// Entries are fetched a batch at a time too, and stored only if they move.
DEVICE List strike(const List &list, const Candidate &winner, float max_overlap) {
    List left = {list.entries, 0, {}};
    for (int first = 0; first < list.length; first += STRIKE_BATCH) {
        Candidate boxes[STRIKE_BATCH];
#pragma unroll
        for (int i = 0; i < STRIKE_BATCH; i++) {
            boxes[i] = list.best;
            if (list.length > 1 && first + i < list.length)
                boxes[i] = list.entries[(first + i) * THREADS];
        }
#pragma unroll
        for (int i = 0; i < STRIKE_BATCH; i++)
            if (first + i < list.length && boxes[i].position != winner.position &&
                !overlaps(winner, boxes[i], max_overlap))
                left.add(boxes[i], left.length == first + i);
    }
    return left;
}

DEVICE void write_row(const Arguments &args, Index image, int row, const Candidate &box) {
    const float fields[] = {box.corners[0], box.corners[1], box.corners[2],
                            box.corners[3], box.score,      box.category};
#pragma unroll
    for (int i = 0; i < 6; i++)
        store_element(ROWS + image * ROWS_STEP_0 + row * ROWS_STEP_1 + i * ROWS_STEP_2, fields[i]);
}

KERNEL(THREADS, 1)(const Arguments args) {
    __shared__ Rank ranks[GROUPS][GROUP + 1], group_ranks[GROUPS]; // the spare parts the banks
    __shared__ Candidate winner;
    start_dependents();
    wait_for_inputs();
    const Index image = blockIdx.x;
    const int thread = threadIdx.x;
    List list = list_candidates(args, image);
    int kept = 0;
    for (; kept < COUNT; kept++) {
        ranks[thread / GROUP][thread % GROUP] = {list.best.score, list.best.position};
        __syncthreads();
        if (thread < GROUPS)
            group_ranks[thread] = best_of(ranks[thread], GROUP);
        __syncthreads();
        const Rank best = best_of(group_ranks, GROUPS);
        if (best.score == 0)
            break;
        if (best.position % THREADS == thread) {
            winner = list.best;
            write_row(args, image, kept, list.best);
        }
        __syncthreads();
        list = strike(list, winner, (float)MAX_OVERLAP);
    }
    for (int row = kept + thread; row < COUNT; row += THREADS)
        write_row(args, image, row, Candidate{});
}
