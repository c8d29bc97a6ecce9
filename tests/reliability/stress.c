/* Treats a model as a hard-pressed server would, and exits with 1 at the first broken promise.
 *
 *     stress TRIAL MODEL DEVICE COUNT [MAX_BATCH] */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "allocator.h"
#include "call.h"
#include "runtime/array.h"
#include "runtime/stack.h"

/* There are more sizes than a segment keeps plans for. */
enum { FIRST_SIZE = 4, SIZES = CV_PLANS_KEPT + 4, THREADS = 4, CHILD_SECONDS = 60 };

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))
#define SUCCEEDS(call) REQUIRE((call) == CONVOLT_OK)

static const char *path;
static convolt_options options = {.threads = 2};
static long count;

static void give_up(const char *condition, int line) {
    fprintf(stderr, "line %d: %s is false (allocation %ld; last error: %s)\n", line, condition,
            (long)allocator.failing_call, convolt_error_message());
    _exit(EXIT_FAILURE);
}

static convolt_session *open_session(void) {
    convolt_session *session = NULL;
    SUCCEEDS(convolt_session_open(path, &options, &session));
    return session;
}

static convolt_status try_run(convolt_session *session, int size, uint64_t *digest) {
    call made;
    convolt_status status =
        call_create(convolt_session_model(session), FIRST_SIZE + size, (uint32_t)size, &made);
    if (status == CONVOLT_OK)
        status = call_run(session, &made);
    for (size_t i = 0; status != CONVOLT_OK && i < made.output_count; i++)
        REQUIRE(!made.outputs[i].data);
    *digest = status == CONVOLT_OK ? call_digest(&made) : 0;
    call_free(&made);
    return status;
}

static uint64_t run(convolt_session *session, int size) {
    uint64_t digest = 0;
    SUCCEEDS(try_run(session, size, &digest));
    return digest;
}

/* Failed allocations */

static void ignore_layer(const convolt_layer *layer, void *context) {
    (void)layer, (void)context;
}

static convolt_status profile_and_check(const convolt_model *model, convolt_session *session) {
    call made;
    convolt_check_report report;
    convolt_status status = call_create(convolt_model_describe(model), FIRST_SIZE, 0, &made);
    if (status == CONVOLT_OK)
        status = convolt_session_profile(session, made.inputs, made.input_count, false,
                                         ignore_layer, NULL, NULL);
    convolt_port ports[64];
    if (status == CONVOLT_OK && made.output_count <= CV_COUNT(ports))
        status = convolt_session_infer_outputs(session, ports);
    if (status == CONVOLT_OK && strcmp(options.device, "cpu") == 0)
        status = convolt_model_check(model, &options, made.inputs, made.input_count, 1e-300, NULL,
                                     &report);
    call_free(&made);
    return status;
}

static void live_one_life(uint64_t expected) {
    convolt_model *model = NULL;
    convolt_session *session = NULL;
    uint64_t digest = expected;
    convolt_status status = convolt_model_open(path, &model);
    if (status == CONVOLT_OK)
        status = convolt_session_create(model, &options, &session);
    if (status == CONVOLT_OK)
        status = try_run(session, 0, &digest);
    if (status == CONVOLT_OK) {
        REQUIRE(digest == expected);
        status = profile_and_check(model, session);
    }
    REQUIRE(status == CONVOLT_OK || status == CONVOLT_OUT_OF_MEMORY);
    REQUIRE(status == CONVOLT_OK || strstr(convolt_error_message(), "memory"));
    cv_set_message("none");
    if (session && status != CONVOLT_OK)
        REQUIRE(run(session, 0) == expected);
    convolt_session_free(session);
    convolt_model_free(model);
}

/* Refuses every `count`th allocation of a session's life, one at a time. */
static void fail_allocations(void) {
    convolt_session *session = open_session();
    uint64_t expected = run(session, 0);
    convolt_session_free(session);
    live_one_life(expected);
    int64_t live = allocator.live_bytes, refused = 0;
    for (int64_t next = 1;; next += count, refused++) {
        allocator.calls = 0;
        allocator.failing_call = next;
        live_one_life(expected);
        /* It falls when the library frees what libc allocated, out of the allocator's sight. */
        REQUIRE(allocator.live_bytes <= live);
        live = allocator.live_bytes;
        if (allocator.calls < next)
            break;
    }
    printf("%ld allocations refused\n", (long)refused);
}

/* Threads and forks */

typedef struct {
    convolt_session *session;
    uint64_t expected[SIZES];
    atomic_int next_thread;
    atomic_bool may_stop;
    pthread_t threads[THREADS];
} crowd;

static void *keep_running(void *argument) {
    crowd *shared = argument;
    int stride = ++shared->next_thread;
    for (long i = 0; i < count || !shared->may_stop; i++) {
        int size = (int)(i * stride % SIZES);
        REQUIRE(run(shared->session, size) == shared->expected[size]);
        if (stride == THREADS && i % SIZES == 0)
            convolt_session_free(open_session());
    }
    return NULL;
}

static void start_crowd(crowd *shared) {
    convolt_session *alone = open_session();
    for (int size = 0; size < SIZES; size++)
        shared->expected[size] = run(alone, size);
    convolt_session_free(alone);
    shared->session = open_session();
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&shared->threads[i], NULL, keep_running, shared) == 0);
}

static void end_crowd(crowd *shared) {
    shared->may_stop = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(shared->threads[i], NULL);
    convolt_session_free(shared->session);
}

static void share_a_session(void) {
    crowd shared = {0};
    start_crowd(&shared);
    end_crowd(&shared);
}

static void require_success_of(pid_t child) {
    int outcome = -1;
    REQUIRE(child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0);
}

/* Each child is forked while other threads plan and run. */
static void fork_while_busy(void) {
    crowd shared = {0};
    start_crowd(&shared);
    for (long i = 0; i < count; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(CHILD_SECONDS);
            for (int size = (int)(i % 4); size < SIZES; size += 4)
                REQUIRE(run(shared.session, size) == shared.expected[size]);
            convolt_session_free(shared.session);
            REQUIRE(run(open_session(), 0) == shared.expected[0]);
            _exit(EXIT_SUCCESS);
        }
        require_success_of(child);
    }
    end_crowd(&shared);
}

/* Floating-point mode */

static bool flushes_subnormals(void) {
    volatile float smallest_normal = 0x1p-126F, quarter = smallest_normal / 4;
    return quarter == 0;
}

static void check_mode_survives(int rounding) {
    bool flushing = flushes_subnormals();
    REQUIRE(fesetround(rounding) == 0);
    convolt_session *session = open_session();
    run(session, 0);
    convolt_session_free(session);
    REQUIRE(fegetround() == rounding && flushes_subnormals() == flushing);
    volatile float one = 1, sum = one + 0x1p-40F;
    REQUIRE((sum > one) == (rounding == FE_UPWARD));
}

static void keep_floating_point_mode(void) {
    check_mode_survives(FE_TONEAREST);
    check_mode_survives(FE_UPWARD);
#if defined(__x86_64__)
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    check_mode_survives(FE_TONEAREST);
#endif
}

/* Long use */

static long resident_kilobytes(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

/* Prints what the last nine tenths of the repeats cost. */
static void repeat(void (*step)(void *context, long i), void *context, long times) {
    long warm = times / 10;
    for (long i = 0; i < warm; i++)
        step(context, i);
    long resident = resident_kilobytes();
    int64_t live = allocator.live_bytes, calls = allocator.calls;
    for (long i = warm; i < times; i++)
        step(context, i);
    printf("{\"allocations\": %ld, \"heap_growth\": %ld, \"resident_growth\": %ld}\n",
           (long)(allocator.calls - calls), (long)(allocator.live_bytes - live),
           (resident_kilobytes() - resident) * 1024);
}

typedef struct {
    convolt_session *session;
    call made;
} standing_call;

static void run_again(void *context, long i) {
    standing_call *standing = context;
    (void)i;
    SUCCEEDS(call_run(standing->session, &standing->made));
}

static void run_often(void) {
    standing_call standing = {.session = open_session()};
    SUCCEEDS(call_create(convolt_session_model(standing.session), FIRST_SIZE, 0, &standing.made));
    repeat(run_again, &standing, count);
    call_free(&standing.made);
    convolt_session_free(standing.session);
}

/* Merged runs */

enum { CLIENTS = 12, CLIENT_SIZES = 2, ROUNDS = 100 };

typedef struct {
    convolt_session *session;
    call made, alone;
    pthread_t thread;
} client;

static atomic_long merged_rows;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void __real_cv_stack_run(cv_stack *stack, int lane, cv_row *rows, int size);
void __wrap_cv_stack_run(cv_stack *stack, int lane, cv_row *rows, int size);
cv_status __real_cv_program_run(const cv_program *program, const cv_call *given);
cv_status __wrap_cv_program_run(const cv_program *program, const cv_call *given);

void __wrap_cv_stack_run(cv_stack *stack, int lane, cv_row *rows, int size) {
    REQUIRE(size <= options.max_batch);
    __real_cv_stack_run(stack, lane, rows, size);
    for (int i = 0; i < size; i++, rows = rows->next)
        merged_rows += rows->is_done;
}

/* Lets others queue behind a run, however short it is and however few the cores are. */
cv_status __wrap_cv_program_run(const cv_program *program, const cv_call *given) {
    if (options.max_batch > 1)
        sched_yield();
    return __real_cv_program_run(program, given);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* A batch may add in another order, so the last bits may differ. */
static void request_again(client *own) {
    call *made = &own->made;
    for (size_t i = 0; i < made->output_count; i++)
        memset(made->outputs[i].data, 0xff, made->outputs[i].capacity);
    SUCCEEDS(call_run(own->session, made));
    for (size_t i = 0; i < made->output_count; i++) {
        const float *got = made->outputs[i].data, *expected = own->alone.outputs[i].data;
        for (size_t j = 0; j < cv_array_bytes(&own->alone.outputs[i]) / sizeof *got; j++)
            REQUIRE(fabsf(got[j] - expected[j]) <= 1e-4F * (1 + fabsf(expected[j])));
    }
}

static void *keep_requesting(void *argument) {
    client *own = argument;
    for (long i = 0; i < count; i++) {
        request_again(own);
        if (i % 16 != 0)
            continue;
        size_t capacity = own->made.outputs->capacity;
        own->made.outputs->capacity = 1;
        REQUIRE(call_run(own->session, &own->made) == CONVOLT_INVALID_ARGUMENT);
        REQUIRE(strstr(convolt_error_message(), "its capacity is 1"));
        own->made.outputs->capacity = capacity;
    }
    return NULL;
}

static void open_clients(client *clients) {
    convolt_session *session = open_session();
    REQUIRE(!convolt_session_notice(session));
    for (uint32_t i = 0; i < CLIENTS; i++) {
        clients[i].session = session;
        call *calls[] = {&clients[i].made, &clients[i].alone};
        for (int j = 0; j < CV_COUNT(calls); j++) {
            SUCCEEDS(call_create(convolt_session_model(session), FIRST_SIZE + i % CLIENT_SIZES, i,
                                 calls[j]));
            SUCCEEDS(call_run(session, calls[j]));
        }
    }
}

static void start_clients(client *clients) {
    for (int i = 0; i < CLIENTS; i++)
        REQUIRE(pthread_create(&clients[i].thread, NULL, keep_requesting, &clients[i]) == 0);
}

static void join_clients(client *clients) {
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i].thread, NULL);
}

static void close_clients(client *clients) {
    for (int i = 0; i < CLIENTS; i++) {
        call_free(&clients[i].made);
        call_free(&clients[i].alone);
    }
    convolt_session_free(clients->session);
}

static void serve_a_round(void *clients, long i) {
    (void)i;
    start_clients(clients);
    join_clients(clients);
}

static void merge_requests(void) {
    static client clients[CLIENTS];
    open_clients(clients);
    repeat(serve_a_round, clients, ROUNDS);
    REQUIRE(merged_rows > 0);
    fprintf(stderr, "%ld requests were merged\n", (long)merged_rows);
    close_clients(clients);
}

/* A child's runs must not wait for lanes that its parent's threads held. */
static void fork_while_merging(void) {
    static client clients[CLIENTS], spare;
    open_clients(clients);
    spare = (client){clients->session, .alone = clients->alone};
    SUCCEEDS(call_create(convolt_session_model(spare.session), FIRST_SIZE, 0, &spare.made));
    SUCCEEDS(call_run(spare.session, &spare.made));
    start_clients(clients);
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(CHILD_SECONDS);
            request_again(&spare);
            _exit(EXIT_SUCCESS);
        }
        require_success_of(child);
    }
    join_clients(clients);
    call_free(&spare.made);
    close_clients(clients);
}

static void run_next_size(void *session, long i) {
    run(session, (int)(i % SIZES));
}

static void vary_sizes(void) {
    convolt_session *session = open_session();
    repeat(run_next_size, session, count);
    convolt_session_free(session);
}

static void load_once(void *context, long i) {
    (void)context, (void)i;
    convolt_session *session = open_session();
    run(session, 0);
    convolt_session_free(session);
}

static void load_often(void) {
    /* A GPU's context closes with its last session, which would hide what leaked into it. */
    convolt_session *standing = open_session();
    repeat(load_once, NULL, count);
    convolt_session_free(standing);
}

static void print_peak(void) {
    load_once(NULL, 0);
    printf("%ld\n", (long)allocator.peak_bytes);
}

static void *live_on_thread(void *unused) {
    convolt_session *session = open_session();
    uint64_t expected = run(session, 0);
    convolt_session_free(session);
    live_one_life(expected);
    return unused;
}

/* How much of a thread's stack a session's life touches. */
static void print_stack_use(void) {
    enum { STACK_BYTES = 16 << 20, PAINT = 0xa5 };
    static _Alignas(4096) unsigned char stack[STACK_BYTES];
    memset(stack, PAINT, sizeof stack);
    pthread_attr_t attributes;
    pthread_t thread;
    REQUIRE(pthread_attr_init(&attributes) == 0);
    REQUIRE(pthread_attr_setstack(&attributes, stack, sizeof stack) == 0);
    REQUIRE(pthread_create(&thread, &attributes, live_on_thread, NULL) == 0);
    pthread_join(thread, NULL);
    size_t untouched = 0;
    while (stack[untouched] == PAINT)
        untouched++;
    printf("%zu\n", sizeof stack - untouched);
}

static const struct {
    const char *name;
    void (*run)(void);
} trials[] = {
    {"allocations", fail_allocations},
    {"threads", share_a_session},
    {"merges", merge_requests},
    {"merges-forks", fork_while_merging},
    {"forks", fork_while_busy},
    {"float-mode", keep_floating_point_mode},
    {"runs", run_often},
    {"sizes", vary_sizes},
    {"loads", load_often},
    {"peak", print_peak},
    {"stack", print_stack_use},
};

int main(int argc, char **argv) {
    for (int i = 0; (argc == 5 || argc == 6) && i < CV_COUNT(trials); i++) {
        if (strcmp(argv[1], trials[i].name) != 0)
            continue;
        path = argv[2];
        options.device = argv[3];
        count = strtol(argv[4], NULL, 10);
        options.max_batch = argc == 6 ? strtol(argv[5], NULL, 10) : 0;
        trials[i].run();
        return EXIT_SUCCESS;
    }
    fputs("usage: stress TRIAL MODEL DEVICE COUNT [MAX_BATCH]\n", stderr);
    return EXIT_FAILURE;
}
