/* Inputs that clients may send as JPEG, PNG or WebP files, under a config's `picture:` parameter.
 *
 * The files are decoded on the host's pool of threads. On one GPU, their bytes then go there to be
 * resized and normalised; otherwise those threads do that too. Either way the request then holds an
 * ordinary tensor, a piece for each picture, and is batched like any other. */
#pragma once

#include "core/request.h"
#include "core/scheduler.h"
#include "support/picture/preprocess.h"

#define PICTURE_PARAMETER "picture:"

/* What a port of the signature points to. */
struct picture_input {
    picture_format format;
    device *place; /* these three are NULL where the host resizes */
    snug_engine *pixel_engine;
    snug_engine *plane_engine;
};

/* Acts on the config's `picture:` parameters. For each, the signature also gains the outputs
 * INPUT.scale and INPUT.offset, which only a request that names them gets. */
bool add_picture_inputs(const model_config *config, const scheduler *queue, signature *form);
void release_picture_inputs(signature *form);

/* Turns each input that came as files into its tensor. */
bool decode_pictures(worker_pool *threads, infer_request *request);

/* Gives an output of the two kinds above its tensor, with x and y for each picture. */
bool fetch_picture_output(const infer_request *request, request_output *output);
