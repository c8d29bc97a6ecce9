/* Threads that each send one request after another to a model of one float32 input of fixed shape.
 * Prints requests a second, then the median and the 99th percentile in microseconds.
 *
 *     request_rate MODEL DEVICE PRECISION MAX_BATCH CLIENTS SECONDS */
#include <convolt.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../src/base/clock.h"

enum { MOST_CLIENTS = 256, MOST_OUTPUTS = 16, MOST_TIMES = 1 << 22 };

typedef struct {
    convolt_tensor input, alone[MOST_OUTPUTS], outputs[MOST_OUTPUTS];
    pthread_t thread;
} client;

static convolt_session *session;
static size_t output_count;
static double start, end, times[MOST_TIMES];
static atomic_size_t time_count;

static void require(bool holds, const char *cause) {
    if (holds)
        return;
    fprintf(stderr, "request_rate: %s\n", cause ? cause : convolt_error_message());
    exit(EXIT_FAILURE);
}

static void run(client *own, convolt_tensor *outputs) {
    require(!convolt_session_run(session, &own->input, 1, outputs, output_count, NULL), NULL);
}

static void prepare(client *own, int number) {
    const convolt_port *port = convolt_session_model(session)->inputs;
    own->input = (convolt_tensor){.type = CONVOLT_FLOAT32, .rank = port->rank};
    memcpy(own->input.dims, port->dims, sizeof port->dims);
    own->input.dims[0] = 1;
    require(!convolt_tensor_allocate(session, &own->input, NULL), NULL);
    for (size_t i = 0; i < own->input.capacity / sizeof(float); i++)
        ((float *)own->input.data)[i] = sinf((float)(i % 4099) * (float)(number + 1) * 0.01F);
    run(own, own->alone);
}

static void *keep_requesting(void *argument) {
    for (double sent = cv_microseconds(), answered; sent < end; sent = answered) {
        run(argument, ((client *)argument)->outputs);
        answered = cv_microseconds();
        if (answered > start && answered < end)
            times[time_count++ % MOST_TIMES] = answered - sent;
    }
    return NULL;
}

static double distance(const convolt_tensor *a, const convolt_tensor *b) {
    double sum = 0;
    for (size_t i = 0; i < a->capacity / sizeof(float); i++)
        sum += pow(((float *)a->data)[i] - ((float *)b->data)[i], 2);
    return sum;
}

/* Rounding may differ in a batch, but the answer must be nearest to the client's own. */
static void check(const client *own, const client *clients, int count) {
    for (int i = 0; i < count; i++)
        require(distance(own->outputs, own->alone) <= distance(own->outputs, clients[i].alone),
                "a client's answer is not its own");
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    static client clients[MOST_CLIENTS];
    require(argc == 7, "give MODEL DEVICE PRECISION MAX_BATCH CLIENTS SECONDS");
    convolt_options options = {argv[2], strcmp(argv[3], "fp16") == 0 ? CONVOLT_FP16 : CONVOLT_FP32,
                               .max_batch = strtol(argv[4], NULL, 10)};
    int count = (int)strtol(argv[5], NULL, 10);
    double seconds = strtod(argv[6], NULL);
    require(!convolt_session_open(argv[1], &options, &session), NULL);
    require(!convolt_session_notice(session), convolt_session_notice(session));
    output_count = convolt_session_model(session)->output_count;
    require(count <= MOST_CLIENTS && output_count <= MOST_OUTPUTS, "too many clients or outputs");
    for (int i = 0; i < count; i++)
        prepare(&clients[i], i);

    start = cv_microseconds() + seconds * 0.4e6; /* after a warm-up */
    end = start + seconds * 1e6;
    for (int i = 0; i < count; i++)
        require(!pthread_create(&clients[i].thread, NULL, keep_requesting, &clients[i]),
                "no thread");
    for (int i = 0; i < count; i++) {
        pthread_join(clients[i].thread, NULL);
        check(&clients[i], clients, count);
    }
    size_t kept = time_count < MOST_TIMES ? time_count : MOST_TIMES;
    qsort(times, kept, sizeof *times, compare);
    printf("%f %f %f\n", (double)time_count / seconds, times[kept / 2], times[kept * 99 / 100]);
    convolt_session_free(session);
    return EXIT_SUCCESS;
}
