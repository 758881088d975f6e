/* What the user sees and may do while a model loads: a bar, warnings and Ctrl-C. */
#ifndef SNUG_CLI_PROGRESS_H
#define SNUG_CLI_PROGRESS_H

#include <stdbool.h>

/* Between these two, the first Ctrl-C cancels the build and a second ends the program at once.
 * `end_progress` wipes the bar, and fails if there was a Ctrl-C. */
void begin_progress(void);
bool end_progress(void);

/* The library's callbacks. The bar is drawn only if standard error is a terminal. */
bool show_progress(void *user, const char *stage, double fraction);
void show_warning(void *user, const char *message);

/* After a Ctrl-C, ends the program by that signal, so that a shell stops its script too. */
void pass_on_interrupt(void);

#endif
