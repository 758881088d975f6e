/* Draws the progress bar on standard error, and turns Ctrl-C into a cancellation. */
#include "progress.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/failure.h"

#define WIPE_LINE "\r\033[K"
#define FULL_BAR "##############################"
#define BAR_WIDTH ((int)sizeof FULL_BAR - 1)
#define TEXT_WIDTH ((int)sizeof "calibrating [] 100%")

static atomic_bool interrupted;
static struct sigaction earlier_action;
static bool draws;

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

void begin_progress(void) {
    const char *terminal = getenv("TERM");
    draws = isatty(STDERR_FILENO) && (terminal == NULL || strcmp(terminal, "dumb") != 0);
    sigaction(SIGINT, NULL, &earlier_action);
    if (earlier_action.sa_handler != SIG_IGN) {
        struct sigaction action = {.sa_handler = note_interrupt,
                                   .sa_flags = SA_RESETHAND | SA_RESTART};
        sigaction(SIGINT, &action, NULL);
    }
}

bool end_progress(void) {
    sigaction(SIGINT, &earlier_action, NULL);
    if (draws) {
        fputs(WIPE_LINE, stderr);
    }
    draws = false;
    return !interrupted || fail("cancelled");
}

/* A line that wraps could not be wiped. */
static int bar_width(void) {
    struct winsize window = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) {
        return BAR_WIDTH;
    }
    int room = window.ws_col - TEXT_WIDTH;
    return room < 0 ? 0 : room < BAR_WIDTH ? room : BAR_WIDTH;
}

bool show_progress(void *user, const char *stage, double fraction) {
    (void)user;
    if (draws) {
        int width = bar_width();
        fprintf(stderr, WIPE_LINE "%-11s [%-*.*s] %3.0f%%", stage, width, (int)(fraction * width),
                FULL_BAR, 100 * fraction);
    }
    return !interrupted;
}

void show_warning(void *user, const char *message) {
    (void)user;
    fprintf(stderr, "%ssnug: warning: %s\n", draws ? WIPE_LINE : "", message);
}

void pass_on_interrupt(void) {
    if (interrupted) {
        raise(SIGINT);
    }
}
