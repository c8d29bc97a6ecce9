#include "runtime/schedule.h"

#include "base/numbers.h"

/* Ancestry takes a bit for each pair of tasks, so longer plans simply run in order. */
enum { MAX_OVERLAPPING_TASKS = 2048 };
/* Keeps placement linear. A search that passes more gives up the lowest of them for good. */
enum { MAX_SEARCHED_STRETCHES = 256 };

typedef struct access {
    int task;
    bool writes;
    struct access *earlier;
} access;

typedef struct {
    cv_buffer *buffer;
    access *latest;
    bool placed;
} buffer_uses;

/* A part of the arena, and the last buffer that was put there. */
typedef struct stretch {
    size_t begin, end;
    const buffer_uses *occupant;
    struct stretch *next;
} stretch;

typedef struct {
    cv_plan *plan;
    cv_region scratch;
    buffer_uses *uses;   /* by buffer */
    uint64_t *ancestors; /* a row of `words` for each task; NULL if tasks run in order */
    int words;
    stretch *arena; /* in address order, with no gaps */
} scheduler;

static uint64_t *ancestors_of(const scheduler *s, int task) {
    return s->ancestors + (size_t)task * (size_t)s->words;
}

static bool has_bit(const uint64_t *bits, int index) {
    return bits[index / 64] >> (index % 64) & 1;
}

static bool ends_before(const scheduler *s, int first, int second) {
    return first < second && (!s->ancestors || has_bit(ancestors_of(s, second), first));
}

static cv_status record_accesses(scheduler *s, int task, cv_value *const *values, int count,
                                 bool writes) {
    for (int i = 0; i < count; i++) {
        cv_buffer *buffer = values[i] ? values[i]->layout.buffer : NULL;
        if (!buffer || (buffer->home != CV_IN_ARENA && buffer->home != CV_IN_OUTPUT))
            continue;
        buffer_uses *uses = &s->uses[buffer->index];
        access entry = {task, writes, uses->latest};
        uses->buffer = buffer;
        CV_TRY_ALLOC(uses->latest = cv_region_copy(&s->scratch, &entry, sizeof entry));
    }
    return CONVOLT_OK;
}

/* Marks the earlier tasks that wrote to the buffer of `input`. */
static void mark_writers(const scheduler *s, const cv_value *input, int task, uint64_t *writers) {
    if (!input)
        return;
    for (const access *a = s->uses[input->layout.buffer->index].latest; a; a = a->earlier)
        if (a->writes && a->task < task)
            writers[a->task / 64] |= UINT64_C(1) << (a->task % 64);
}

static cv_status find_dependencies(scheduler *s, int index) {
    cv_plan_task *task = &s->plan->tasks[index];
    int after[MAX_OVERLAPPING_TASKS];
    if (s->ancestors) {
        uint64_t writers[MAX_OVERLAPPING_TASKS / 64] = {0}, *ancestors = ancestors_of(s, index);
        for (int n = 0; n < task->node_count; n++)
            for (int i = 0; i < task->nodes[n]->input_count; i++)
                mark_writers(s, task->nodes[n]->inputs[i], index, writers);
        for (int writer = index - 1; writer >= 0; writer--) {
            if (!has_bit(writers, writer) || has_bit(ancestors, writer))
                continue;
            after[task->after_count++] = writer;
            for (int word = 0; word < s->words; word++)
                ancestors[word] |= ancestors_of(s, writer)[word];
            ancestors[writer / 64] |= UINT64_C(1) << (writer % 64);
        }
    } else if (index > 0) {
        after[task->after_count++] = index - 1;
    }
    CV_TRY_ALLOC(task->after = cv_region_copy(&s->plan->graph->region, after,
                                              (size_t)task->after_count * sizeof(int)));
    return CONVOLT_OK;
}

static bool can_follow(const scheduler *s, const buffer_uses *old, const buffer_uses *new,
                       int first_write) {
    if (old->latest->task >= first_write)
        return false;
    if (!s->ancestors)
        return true;
    for (const access *write = new->latest; write; write = write->earlier)
        for (const access *use = old->latest; write->writes && use; use = use->earlier)
            if (!ends_before(s, use->task, write->task))
                return false;
    return true;
}

/* Takes the lowest run of stretches that is free and either long enough or last. */
static cv_status place(scheduler *s, buffer_uses *uses, int first_write) {
    size_t bytes = (size_t)cv_round_up((int64_t)uses->buffer->bytes, CV_ARENA_ALIGNMENT);
    size_t begin = s->arena ? s->arena->begin : 0;
    stretch **link = &s->arena;
    int passed = 0;
    for (stretch *at = s->arena; at && at->begin < begin + bytes; at = at->next) {
        if (!can_follow(s, at->occupant, uses, first_write)) {
            link = &at->next;
            begin = at->end;
            if (++passed > MAX_SEARCHED_STRETCHES)
                s->arena = s->arena->next;
        }
    }
    stretch taken = {begin, begin + bytes, uses, *link};
    while (taken.next && taken.next->end <= taken.end)
        taken.next = taken.next->next;
    if (taken.next)
        taken.next->begin = taken.end;
    CV_TRY_ALLOC(*link = cv_region_copy(&s->scratch, &taken, sizeof taken));
    uses->buffer->arena_offset = begin;
    uses->placed = true;
    s->plan->arena_bytes = (size_t)cv_max((int64_t)s->plan->arena_bytes, (int64_t)taken.end);
    return CONVOLT_OK;
}

/* Gives the result the memory of the task's spent input, if nothing later needs that. */
static void overwrite_spent_input(scheduler *s, int index) {
    const cv_plan_task *task = &s->plan->tasks[index];
    const cv_buffer *spent = task->spent ? task->spent->layout.buffer : NULL;
    cv_buffer *result = task->nodes[task->node_count - 1]->outputs[0]->layout.buffer;
    if (!spent || s->ancestors || spent->home != CV_IN_ARENA || result->home != CV_IN_ARENA)
        return;
    buffer_uses *old = &s->uses[spent->index], *new = &s->uses[result->index];
    if (new->placed || old->latest->task != index || result->bytes > spent->bytes)
        return;
    for (stretch *at = s->arena; at && at->begin <= spent->arena_offset; at = at->next)
        at->occupant = at->occupant == old ? new : at->occupant;
    result->arena_offset = spent->arena_offset;
    new->placed = true;
}

static cv_status place_outputs(scheduler *s, const cv_node *node, int task) {
    for (int i = 0; i < node->output_count; i++) {
        const cv_buffer *buffer = node->outputs[i]->layout.buffer;
        if (buffer->home == CV_IN_ARENA && !s->uses[buffer->index].placed)
            CV_TRY(place(s, &s->uses[buffer->index], task));
    }
    return CONVOLT_OK;
}

static cv_status schedule(scheduler *s, bool overlap) {
    cv_plan *plan = s->plan;
    CV_TRY_ALLOC(s->uses =
                     cv_region_alloc(&s->scratch, (size_t)plan->buffer_count, sizeof *s->uses));
    if (overlap && plan->task_count <= MAX_OVERLAPPING_TASKS) {
        s->words = (int)cv_ceil_div(plan->task_count, 64);
        CV_TRY_ALLOC(s->ancestors = cv_region_alloc(&s->scratch, (size_t)plan->task_count,
                                                    (size_t)s->words * sizeof(uint64_t)));
    }
    for (int t = 0; t < plan->task_count; t++) {
        CV_TRY(find_dependencies(s, t));
        for (int n = 0; n < plan->tasks[t].node_count; n++) {
            const cv_node *node = plan->tasks[t].nodes[n];
            CV_TRY(record_accesses(s, t, node->inputs, node->input_count, false));
            CV_TRY(record_accesses(s, t, node->outputs, node->output_count, true));
        }
    }
    for (int t = 0; t < plan->task_count; t++) {
        overwrite_spent_input(s, t);
        for (int n = 0; n < plan->tasks[t].node_count; n++)
            CV_TRY(place_outputs(s, plan->tasks[t].nodes[n], t));
    }
    return CONVOLT_OK;
}

cv_status cv_schedule(cv_plan *plan, bool overlap) {
    scheduler s = {.plan = plan};
    cv_status status = schedule(&s, overlap);
    cv_region_free(&s.scratch);
    return status;
}
