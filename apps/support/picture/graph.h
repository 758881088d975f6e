/* The resizing and normalising of preprocess.h as a model, so that a GPU does it with the kernels
 * that it has. The model takes a picture's bytes as they were decoded, and the filter's taps as
 * inputs too, so one engine serves every size and fit. */
#pragma once

#include "support/picture/preprocess.h"

/* An engine takes either pictures that have planes, or the others. */
bool load_picture_engine(snug_runtime *runtime, const picture_format *format, bool takes_planes,
                         snug_engine **engine);

/* False for the rare cases that only the host gets right, such as samples of 16 bits. */
bool format_suits_picture_engine(const picture_format *format);
bool suits_picture_engine(const picture_format *format, const picture *image,
                          const picture_fit *fit);

/* Fills a planned tensor whose data is on the engine's device. */
bool run_picture_engine(snug_engine *engine, const picture_format *format, const picture *image,
                        const picture_fit *fit, const snug_tensor *tensor);
