/* One request and its answer, as libmicrohttpd's callbacks. Their `user` is the http_server. */
#pragma once

#include <microhttpd.h>

/* Called for the headers, for each piece of the body, and once more at its end. */
enum MHD_Result advance_exchange(void *user, struct MHD_Connection *connection, const char *path,
                                 const char *method, const char *protocol, const char *chunk,
                                 size_t *chunk_size, void **state);

void end_exchange(void *user, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode reason);
