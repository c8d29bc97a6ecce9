/* Runs of the same shapes share a queue with a few lanes. A run that may have a lane takes it at
 * once. The others wait, and whoever comes or leaves hands a lane to the first of them, with the
 * rest as its batch. So there is no timer, and no thread but the callers'. */
#include "runtime/merger.h"

#include <errno.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "runtime/array.h"
#include "runtime/stack.h"

enum { QUEUES = 8, NO_LANE = -1 };

typedef struct {
    cv_row row; /* first, for its links to be cast */
    sem_t woken;
    int lane, batch; /* if it is to run itself and the rows after it */
} request;

typedef struct {
    enum { UNTRIED, PLANNING, TRIED } state;
    convolt_tensor *shapes;
    cv_stack *stack; /* NULL unless it was tried, and rows stay apart */
    int users, waiting;
    int running[CV_LANES]; /* the rows in each lane */
    cv_row *first, *last;
} run_queue;

/* The queues are guarded by the device's `lookup`. */
struct cv_merger {
    const cv_program *program;
    int max_batch;
    bool widens;
    pid_t process;
    run_queue queues[QUEUES];
    convolt_tensor shapes[];
};

static bool has_one_row(const convolt_tensor *inputs, int count) {
    for (int i = 0; i < count; i++)
        if (inputs[i].rank < 1 || inputs[i].dims[0] != 1 || cv_array_bytes(&inputs[i]) == 0)
            return false;
    return true;
}

static bool may_merge(const cv_graph *graph, const cv_call *call) {
    for (int i = 0; i < graph->output_count; i++)
        if (call->outputs[i].memory != CONVOLT_HOST)
            return false;
    return !call->stop && has_one_row(call->inputs, graph->input_count);
}

static bool have_same_shapes(const convolt_tensor *a, const convolt_tensor *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i].rank != b[i].rank ||
            memcmp(a[i].dims, b[i].dims, (size_t)a[i].rank * sizeof(int64_t)) != 0)
            return false;
    return true;
}

/* A forked child has none of the threads that were running or waiting. */
static void forget_other_process(cv_merger *merger) {
    pid_t process = getpid();
    for (run_queue *queue = merger->queues;
         process != merger->process && queue < merger->queues + QUEUES; queue++)
        *queue = (run_queue){queue->state == TRIED ? TRIED : UNTRIED, queue->shapes,
                             .stack = queue->stack};
    merger->process = process;
}

/* NULL if other shapes have all the queues. */
static run_queue *find_queue(cv_merger *merger, const convolt_tensor *inputs) {
    int count = merger->program->graph->input_count;
    run_queue *spare = NULL;
    for (run_queue *queue = merger->queues; queue < merger->queues + QUEUES; queue++) {
        if (have_same_shapes(queue->shapes, inputs, count))
            return queue;
        if (!spare && queue->state == UNTRIED && queue->users == 0)
            spare = queue;
    }
    if (spare)
        memcpy(spare->shapes, inputs, (size_t)count * sizeof *inputs);
    return spare;
}

static void lock(const cv_merger *merger) {
    pthread_mutex_lock(&merger->program->device->lookup);
}

static void unlock(const cv_merger *merger) {
    pthread_mutex_unlock(&merger->program->device->lookup);
}

/* Meanwhile, other runs of these shapes go on unmerged. */
static cv_status plan_batches(const cv_merger *merger, run_queue *queue) {
    cv_stack *stack = NULL;
    cv_status status =
        cv_stack_create(merger->program, merger->widens, queue->shapes, merger->max_batch, &stack);
    lock(merger);
    queue->stack = stack;
    queue->state = TRIED;
    unlock(merger);
    return status;
}

/* A lane for a batch of this size. While others keep the device busy, one that is much smaller than
 * they are would only waste it. */
static int take_lane(const cv_merger *merger, run_queue *queue, int rows) {
    int lane = NO_LANE, batches = 0, running = 0;
    for (int i = cv_count_lanes(merger->program->device); i-- > 0;) {
        lane = queue->running[i] ? lane : i;
        batches += queue->running[i] > 0;
        running += queue->running[i];
    }
    if (lane == NO_LANE || 2 * rows * batches < running)
        return NO_LANE;
    queue->running[lane] = rows;
    return lane;
}

/* Unlocks, and starts a batch of those that wait if it may. */
static void start_next(const cv_merger *merger, run_queue *queue) {
    int rows = cv_stack_fit(queue->stack, queue->waiting);
    int lane = queue->first ? take_lane(merger, queue, rows) : NO_LANE;
    request *next = lane == NO_LANE ? NULL : (request *)queue->first;
    if (next) {
        next->lane = lane;
        next->batch = rows;
        queue->waiting -= rows;
        for (int i = 0; i < rows; i++)
            queue->first = queue->first->next;
    }
    unlock(merger);
    if (next)
        sem_post(&next->woken);
}

/* Returns with a lane, or once another thread's batch has tried the request. */
static void wait_in_queue(const cv_merger *merger, run_queue *queue, request *own) {
    sem_init(&own->woken, 0, 0);
    lock(merger);
    *(queue->first ? &queue->last->next : &queue->first) = &own->row;
    queue->last = &own->row;
    queue->waiting++;
    start_next(merger, queue);
    while (sem_wait(&own->woken) != 0 && errno == EINTR)
        continue;
    sem_destroy(&own->woken);
}

static cv_status use_lane(const cv_merger *merger, run_queue *queue, request *own) {
    cv_status status = CONVOLT_OK;
    if (own->batch > 1) {
        cv_stack_run(queue->stack, own->lane, &own->row, own->batch);
    } else {
        status = cv_program_run(merger->program, own->row.call);
        own->row.is_done = true;
    }
    lock(merger);
    queue->running[own->lane] = 0;
    start_next(merger, queue);
    cv_row *member = own->row.next;
    for (int i = 1; i < own->batch; i++) {
        request *woken = (request *)member; /* it may be gone right after the post */
        member = i + 1 < own->batch ? member->next : NULL;
        sem_post(&woken->woken);
    }
    return status;
}

/* What a batch leaves undone runs alone, and so meets its own error and no other's. */
static cv_status run_in_queue(const cv_merger *merger, run_queue *queue, request *own) {
    if (own->lane == NO_LANE) {
        CV_TRY(cv_stack_stage(queue->stack, &own->row));
        wait_in_queue(merger, queue, own);
    }
    cv_status status = own->lane == NO_LANE ? CONVOLT_OK : use_lane(merger, queue, own);
    cv_stack_unstage(queue->stack, &own->row);
    return own->row.is_done ? status : cv_program_run(merger->program, own->row.call);
}

cv_status cv_merger_run(cv_merger *merger, const cv_call *call) {
    if (!may_merge(merger->program->graph, call))
        return cv_program_run(merger->program, call);
    request own = {.row.call = call, .lane = NO_LANE, .batch = 1};
    lock(merger);
    forget_other_process(merger);
    run_queue *queue = find_queue(merger, call->inputs);
    bool merges = queue && queue->stack, counts = queue && queue->state == UNTRIED;
    bool plans =
        counts && ++queue->users >
                      cv_count_lanes(merger->program->device); /* batches would help from now on */
    if (plans)
        queue->state = PLANNING;
    if (merges && !queue->first)
        own.lane = take_lane(merger, queue, 1);
    unlock(merger);
    if (merges)
        return run_in_queue(merger, queue, &own);

    if (plans) /* if that fails, runs of these shapes stay unmerged */
        (void)plan_batches(merger, queue);
    cv_status status = cv_program_run(merger->program, call);
    if (counts) {
        lock(merger);
        queue->users--;
        unlock(merger);
    }
    return status;
}

/* Sets the first queue's shapes to one row of the model's inputs, if it declares them. */
static bool declare_row(cv_merger *merger, const convolt_model_info *info) {
    bool is_known = true;
    for (size_t i = 0; i < info->input_count; i++) {
        const convolt_port *port = &info->inputs[i];
        convolt_tensor *row = &merger->shapes[i];
        *row = (convolt_tensor){.type = port->type, .rank = port->rank};
        memcpy(row->dims, port->dims, sizeof row->dims);
        merger->widens |= port->rank > 0 && port->dims[0] == 1;
        row->dims[0] = 1;
        is_known = is_known && cv_array_check(NULL, row) == CONVOLT_OK;
    }
    if (!is_known)
        merger->shapes->rank = 0;
    return is_known;
}

cv_status cv_merger_create(const cv_program *program, const convolt_model_info *info, int max_batch,
                           cv_merger **result) {
    size_t count = info->input_count;
    for (const convolt_port *port = info->inputs; port < info->inputs + count; port++)
        if (port->rank == 0 || (port->rank > 0 && port->dims[0] >= 0 && port->dims[0] != 1))
            return CONVOLT_OK;
    if (count == 0 || !program->whole)
        return CONVOLT_OK;
    cv_merger *merger = *result =
        cv_alloc(1, sizeof *merger + QUEUES * count * sizeof(convolt_tensor));
    CV_TRY_ALLOC(merger);
    merger->program = program;
    merger->max_batch = max_batch;
    for (size_t i = 0; i < QUEUES; i++)
        merger->queues[i].shapes = merger->shapes + i * count;
    if (!declare_row(merger, info))
        return CONVOLT_OK;
    CV_TRY(plan_batches(merger, merger->queues));
    if (!merger->queues->stack) {
        cv_merger_free(merger);
        *result = NULL;
    }
    return CONVOLT_OK;
}

void cv_merger_free(cv_merger *merger) {
    for (int i = 0; merger && i < QUEUES; i++)
        cv_stack_free(merger->queues[i].stack);
    cv_free(merger);
}
