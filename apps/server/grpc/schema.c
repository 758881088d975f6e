/* Field numbers, as Triton's clients use them. */
#include "grpc/schema.h"

#define FIELDS(...) ((const schema_field[]){__VA_ARGS__, {0}})
#define BOOL(number, name)                                                                         \
    { number, SCHEMA_BOOL, name, .inner = NULL }
#define INTEGER(number, name)                                                                      \
    { number, SCHEMA_INTEGER, name, .inner = NULL }
#define STRING(number, name)                                                                       \
    { number, SCHEMA_STRING, name, .inner = NULL }
#define ENUM(number, name, list)                                                                   \
    { number, SCHEMA_ENUM, name, .values = list }
#define MESSAGE(number, name, fields)                                                              \
    { number, SCHEMA_MESSAGE, name, .inner = fields }
#define MAP(number, name, key, value)                                                              \
    { number, SCHEMA_MAP, name, .inner = FIELDS(key, value) }

#define TEXT_KEY STRING(1, NULL)
#define DATA_TYPES                                                                                 \
    "TYPE_INVALID|TYPE_BOOL|TYPE_UINT8|TYPE_UINT16|TYPE_UINT32|TYPE_UINT64|TYPE_INT8|TYPE_INT16|"  \
    "TYPE_INT32|TYPE_INT64|TYPE_FP16|TYPE_FP32|TYPE_FP64|TYPE_STRING|TYPE_BF16"

/* ---- Requests. The operation's model or region is always "name". ---- */

const schema_field no_fields[] = {{0}};
const schema_field model_request[] = {STRING(1, "name"), STRING(2, "version"), {0}};
const schema_field index_request[] = {BOOL(2, "ready"), {0}};
const schema_field load_request[] = {
    STRING(2, "name"), {3, SCHEMA_PARAMETERS, "parameters", .inner = NULL}, {0}};
const schema_field region_request[] = {STRING(1, "name"), {0}};
const schema_field system_register_request[] = {
    STRING(1, "name"), STRING(2, "key"), INTEGER(3, "offset"), INTEGER(4, "byte_size"), {0}};
const schema_field cuda_register_request[] = {STRING(1, "name"),
                                              {2, SCHEMA_BASE64, "raw_handle", .inner = NULL},
                                              INTEGER(3, "device_id"),
                                              INTEGER(4, "byte_size"),
                                              {0}};

/* ---- Health and metadata ---- */

const schema_field live_response[] = {BOOL(1, "live"), {0}};
const schema_field ready_response[] = {BOOL(1, "ready"), {0}};
const schema_field server_metadata_response[] = {
    STRING(1, "name"), STRING(2, "version"), STRING(3, "extensions"), {0}};

static const schema_field tensor_metadata[] = {
    STRING(1, "name"), STRING(2, "datatype"), INTEGER(3, "shape"), {0}};

const schema_field model_metadata_response[] = {
    STRING(1, "name"),
    STRING(2, "versions"),
    STRING(3, "platform"),
    MESSAGE(4, "inputs", tensor_metadata),
    MESSAGE(5, "outputs", tensor_metadata),
    {0},
};

/* ---- A model's config ---- */

static const schema_field config_versions[] = {
    MESSAGE(1, "latest", FIELDS(INTEGER(1, "num_versions"))),
    MESSAGE(2, "all", no_fields),
    MESSAGE(3, "specific", FIELDS(INTEGER(1, "versions"))),
    {0},
};

static const schema_field config_reshape[] = {INTEGER(1, "shape"), {0}};

static const schema_field config_input[] = {
    STRING(1, "name"),
    ENUM(2, "data_type", DATA_TYPES),
    ENUM(3, "format", "FORMAT_NONE|FORMAT_NHWC|FORMAT_NCHW"),
    INTEGER(4, "dims"),
    MESSAGE(5, "reshape", config_reshape),
    BOOL(8, "optional"),
    {0},
};

static const schema_field config_output[] = {
    STRING(1, "name"),           ENUM(2, "data_type", DATA_TYPES),      INTEGER(3, "dims"),
    STRING(4, "label_filename"), MESSAGE(5, "reshape", config_reshape), {0},
};

static const schema_field config_instances[] = {
    STRING(1, "name"),
    INTEGER(2, "count"),
    INTEGER(3, "gpus"),
    ENUM(4, "kind", "KIND_AUTO|KIND_GPU|KIND_CPU"),
    {0},
};

static const schema_field config_queue[] = {
    ENUM(1, "timeout_action", "REJECT|DELAY"),
    INTEGER(2, "default_timeout_microseconds"),
    BOOL(3, "allow_timeout_override"),
    INTEGER(4, "max_queue_size"),
    {0},
};

static const schema_field config_batching[] = {
    INTEGER(1, "preferred_batch_size"),
    INTEGER(2, "max_queue_delay_microseconds"),
    INTEGER(4, "priority_levels"),
    INTEGER(5, "default_priority_level"),
    MESSAGE(6, "default_queue_policy", config_queue),
    MAP(7, "priority_queue_policy", INTEGER(1, NULL), MESSAGE(2, NULL, config_queue)),
    {0},
};

static const schema_field config_step[] = {
    STRING(1, "model_name"),
    INTEGER(2, "model_version"),
    MAP(3, "input_map", TEXT_KEY, STRING(2, NULL)),
    MAP(4, "output_map", TEXT_KEY, STRING(2, NULL)),
    {0},
};

static const schema_field config_parameter[] = {STRING(1, "string_value"), {0}};

static const schema_field config[] = {
    STRING(1, "name"),
    STRING(2, "platform"),
    MESSAGE(3, "version_policy", config_versions),
    INTEGER(4, "max_batch_size"),
    MESSAGE(5, "input", config_input),
    MESSAGE(6, "output", config_output),
    MESSAGE(7, "instance_group", config_instances),
    STRING(8, "default_model_filename"),
    MESSAGE(11, "dynamic_batching", config_batching),
    MAP(14, "parameters", TEXT_KEY, MESSAGE(2, NULL, config_parameter)),
    MESSAGE(15, "ensemble_scheduling", FIELDS(MESSAGE(1, "step", config_step))),
    STRING(17, "backend"),
    {0},
};

const schema_field model_config_response[] = {MESSAGE(1, NULL, config), {0}};

/* ---- Statistics ---- */

static const schema_field duration[] = {INTEGER(1, "count"), INTEGER(2, "ns"), {0}};

static const schema_field request_statistics[] = {
    MESSAGE(1, "success", duration),
    MESSAGE(2, "fail", duration),
    MESSAGE(3, "queue", duration),
    MESSAGE(4, "compute_input", duration),
    MESSAGE(5, "compute_infer", duration),
    MESSAGE(6, "compute_output", duration),
    MESSAGE(7, "cache_hit", duration),
    MESSAGE(8, "cache_miss", duration),
    {0},
};

static const schema_field batch_statistics[] = {
    INTEGER(1, "batch_size"),
    MESSAGE(2, "compute_input", duration),
    MESSAGE(3, "compute_infer", duration),
    MESSAGE(4, "compute_output", duration),
    {0},
};

static const schema_field version_statistics[] = {
    STRING(1, "name"),
    STRING(2, "version"),
    INTEGER(3, "last_inference"),
    INTEGER(4, "inference_count"),
    INTEGER(5, "execution_count"),
    MESSAGE(6, "inference_stats", request_statistics),
    MESSAGE(7, "batch_stats", batch_statistics),
    {0},
};

const schema_field statistics_response[] = {MESSAGE(1, "model_stats", version_statistics), {0}};

/* ---- The repository, and shared memory ---- */

static const schema_field index_row[] = {
    STRING(1, "name"), STRING(2, "version"), STRING(3, "state"), STRING(4, "reason"), {0}};

const schema_field index_response[] = {MESSAGE(1, NULL, index_row), {0}};

/* On the wire a map is a list of entries, and each of these is made from one item of JSON's list.
 */
static const schema_field system_region_entry[] = {
    STRING(1, "name"), MESSAGE(2, NULL, system_register_request), {0}};
static const schema_field cuda_region[] = {
    STRING(1, "name"), INTEGER(2, "device_id"), INTEGER(3, "byte_size"), {0}};
static const schema_field cuda_region_entry[] = {
    STRING(1, "name"), MESSAGE(2, NULL, cuda_region), {0}};

const schema_field system_status_response[] = {MESSAGE(1, NULL, system_region_entry), {0}};
const schema_field cuda_status_response[] = {MESSAGE(1, NULL, cuda_region_entry), {0}};
