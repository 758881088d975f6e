/* Shared memory that clients have registered, in which their tensors can lie.
 *
 * A region of the system's memory is read and written through its descriptor and never mapped. So a
 * client that shrinks it gets an error, where touching a mapping would kill the server, and one
 * that writes to it during a run cannot change what has been checked. */
#pragma once

#include <jansson.h>

#include "support/buffer.h"
#include "support/devices.h"

typedef struct region region;

typedef struct region_set {
    bool is_allowed;
    pthread_mutex_t lock;
    region *first;
    size_t count;
} region_set;

/* `description` is the JSON that Triton takes. A CUDA region must be on a GPU among `places`. */
bool register_region(region_set *set, const device_set *places, bool is_cuda, const char *name,
                     const json_t *description);

/* All of the kind if `name` is NULL. An unknown name is no error. */
void unregister_regions(region_set *set, bool is_cuda, const char *name);

/* Appends their descriptions to a list: all of the kind, or the one of this name. */
bool describe_regions(region_set *set, bool is_cuda, const char *name, json_t *list);

/* Some bytes of a region, which stays in place while they are held. Zero stands for none. */
typedef struct region_part {
    region *owner;
    size_t offset;
    size_t bytes;
} region_part;

/* The part that a tensor's parameters name, if they name one. Release it after a failure too. */
bool find_region_part(region_set *set, const json_t *parameters, region_part *part);
void release_region_part(region_part *part);

bool is_on_gpu(const region_part *part);

/* Gives the part's bytes: where they are on a GPU, or else copied into `copy`. */
bool read_region(const region_part *part, buffer *copy, piece *bytes);

/* The bytes must be on the host unless the part is on a GPU. */
bool write_region(const region_part *part, piece bytes);

/* Fails if the region has been unregistered since the part was found. */
bool check_region(const region_part *part);
