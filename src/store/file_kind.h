/* Recognises the files that people pass by mistake in place of a model. */
#pragma once

#include "base/blob.h"

/* Fails, saying what the content is, if it is of a known kind other than ONNX or .snug. */
SNUG_MUST_CHECK snug_status sn_refuse_foreign_file(const sn_blob *content);

/* Fails if the file is above the limit for its kind, having read only its start. A file that
 * cannot be read passes, since reading it in earnest gives the better message. */
SNUG_MUST_CHECK snug_status sn_refuse_oversized_file(const char *path);

/* How a refusal ends. */
#define SN_EXPECTED_FILE "expected an ONNX model or a .snug engine"
