/* The server's life: listen, load, watch the clients until a signal comes, and drain. */
#include <jansson.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "core/log.h"
#include "grpc/server.h"
#include "http/daemon.h"
#include "net/token.h"
#include "support/clock.h"
#include "support/failure.h"
#include "support/host_pool.h"

#define DEFAULT_PORT "8000"
#define DEFAULT_GRPC_PORT "8001"

#define WATCH_NS (100 * NS_PER_MS)
#define DRAIN_WATCH_NS (5 * NS_PER_MS)
#define TRIM_NS (5 * NS_PER_S)
#define MAPPED_BLOCK_BYTES (256 << 10)
#define LONGEST_CLIENT_TIMEOUT 1e6

#define OR_ELSE(field, fallback) ((field) = (field) != 0 ? (field) : (fallback))

typedef struct server {
    server_options options;
    service shared;
    http_server http;
    http_server metrics;
    grpc_server grpc;
    sigset_t stop_signals;
} server;

static server_options with_defaults(server_options options) {
    OR_ELSE(options.host, "127.0.0.1");
    OR_ELSE(options.port, DEFAULT_PORT);
    OR_ELSE(options.grpc_host, options.host);
    OR_ELSE(options.max_body, UINT64_C(64) << 20);
    OR_ELSE(options.host_memory, UINT64_C(4) << 30);
    OR_ELSE(options.max_connections, 1024);
    OR_ELSE(options.max_queue, 256);
    OR_ELSE(options.max_batch, 32);
    OR_ELSE(options.queue_timeout, 60);
    OR_ELSE(options.poll_interval, 15);
    OR_ELSE(options.client_timeout, 30);
    OR_ELSE(options.drain_timeout, 30);
    if (options.client_timeout > LONGEST_CLIENT_TIMEOUT) {
        options.client_timeout = LONGEST_CLIENT_TIMEOUT;
    }
    return options;
}

/* Comes before any thread, so that all of them inherit the mask. */
static void prepare_process(server *running) {
    sigemptyset(&running->stop_signals);
    sigaddset(&running->stop_signals, SIGTERM);
    sigaddset(&running->stop_signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &running->stop_signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Left to itself, glibc raises this, and freed bodies and weights then stay in its arenas. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    /* Under another allocator, the first call sets up glibc's heap and must run alone. */
    malloc_trim(0);
    /* The program's allocator ends the process when memory runs out. */
    json_set_alloc_funcs(malloc, free);
    json_object_seed(0);
    pool_set_limit(running->options.host_memory);
}

/* Nobody asked for the default port, so a server that cannot have it still serves HTTP. */
static bool start_grpc_if_wanted(server *running) {
    const server_options *options = &running->options;
    bool is_default = options->grpc_port == NULL;
    if (options->refuses_grpc || (is_default && strcmp(options->port, DEFAULT_PORT) != 0)) {
        return true;
    }
    const char *number = is_default ? DEFAULT_GRPC_PORT : options->grpc_port;
    if (!start_grpc(&running->grpc, &running->shared, options->grpc_host, number)) {
        TRY(is_default);
        log_line("warning: gRPC is off: %s", latest_problem()->cause);
    }
    return true;
}

static bool start(server *running) {
    const server_options *options = &running->options;
    service *shared = &running->shared;
    TRY(load_token(options->token_file, &shared->token) && open_registry(&shared->models, options));
    open_clients(&shared->peers, options->max_connections,
                 duration_ns(options->client_timeout, NS_PER_S));
    running->metrics.is_for_metrics = true;
    return start_http(&running->http, shared, options->host, options->port) &&
           (options->metrics_port == NULL ||
            start_http(&running->metrics, shared, options->host, options->metrics_port)) &&
           start_grpc_if_wanted(running);
}

static void load_and_announce(server *running) {
    registry *models = &running->shared.models;
    size_t loaded;
    size_t failed;
    load_at_start(models, &loaded, &failed);
    if (models->host.draining) {
        return;
    }
    printf("serving %zu of %zu models on", loaded, loaded + failed);
    for (const device *place = models->host.places.first; place != NULL; place = place->next) {
        printf(" %s", place->info.device);
    }
    printf(" at http://%s", running->http.port.address);
    if (*running->grpc.port.address != '\0') {
        printf(" and grpc://%s", running->grpc.port.address);
    }
    if (running->metrics.daemon != NULL) {
        printf(" with metrics at http://%s/metrics", running->metrics.port.address);
    }
    printf("\n");
    fflush(stdout);
}

static void *keep_models(void *user) {
    server *running = user;
    registry *models = &running->shared.models;
    load_and_announce(running);
    int64_t interval = duration_ns(running->options.poll_interval, NS_PER_S);
    for (int64_t polled = now_ns(); running->options.polls && !models->host.draining;) {
        struct timespec pause = as_timespec(interval < WATCH_NS ? interval : WATCH_NS);
        nanosleep(&pause, NULL);
        if (now_ns() - polled >= interval) {
            follow_repository(models);
            polled = now_ns();
        }
    }
    return NULL;
}

static bool signalled_within(server *running, int64_t ns) {
    cut_off_late_clients(&running->shared.peers);
    struct timespec wait = as_timespec(ns);
    return sigtimedwait(&running->stop_signals, NULL, &wait) > 0;
}

static void watch(server *running) {
    for (int64_t trimmed = now_ns(); !signalled_within(running, WATCH_NS);) {
        if (now_ns() - trimmed > TRIM_NS) {
            pool_trim(false);
            trimmed = now_ns();
        }
    }
}

/* A run cannot be interrupted, so giving up means leaving without tidying. */
static void drain(server *running) {
    service *shared = &running->shared;
    shared->models.host.draining = true;
    stop_listener(&running->http.port);
    stop_listener(&running->metrics.port);
    stop_listener(&running->grpc.port);
    int64_t deadline = now_ns() + duration_ns(running->options.drain_timeout, NS_PER_S);
    while (shared->exchanges > 0 || !shared->models.started) {
        if (signalled_within(running, DRAIN_WATCH_NS) || now_ns() > deadline) {
            log_line("stopped without draining; requests unfinished: %d", (int)shared->exchanges);
            _Exit(STATUS_FAILURE);
        }
    }
}

static bool run(server *running) {
    pthread_t loader;
    TRY(pthread_create(&loader, NULL, keep_models, running) == 0 || fail("cannot start a thread"));
    watch(running);
    drain(running);
    pthread_join(loader, NULL);
    return true;
}

bool serve(const server_options *given) {
    server running = {.options = with_defaults(*given)};
    prepare_process(&running);
    bool done = start(&running) && run(&running);
    stop_http(&running.http);
    stop_http(&running.metrics);
    stop_grpc(&running.grpc);
    close_registry(&running.shared.models);
    buffer_release(&running.shared.token);
    pool_trim(true);
    return done;
}
