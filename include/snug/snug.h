/* Snug's public interface: load an ONNX model, then run it at any input size.
 *
 * Conventions
 * - A call that can fail returns a snug_status; snug_last_error() then gives the cause.
 *   Nothing aborts or prints, and an object stays usable after a failed call.
 * - Creators hand over, accessors lend, and every release function accepts NULL. An engine keeps
 *   its runtime alive and a context keeps its engine alive, so release them in any order.
 * - Option and result structs begin with their size: set it with SNUG_INIT. Zero in any other
 *   field asks for the default, and so does a NULL pointer to options. Enums only grow.
 * - Runtimes and engines may be used from any number of threads, a context from one at a time. */
#ifndef SNUG_SNUG_H
#define SNUG_SNUG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SNUG_API __attribute__((visibility("default")))
#define SNUG_MUST_CHECK __attribute__((warn_unused_result))

/* snug_runtime_options options = SNUG_INIT(snug_runtime_options); */
#define SNUG_INIT(type)                                                                            \
    { .size = sizeof(type) }

#define SNUG_VERSION "0.1.0"

/* The most axes that a tensor may have. */
#define SNUG_MAX_RANK 10

/* ---- Status ---- */

typedef enum snug_status {
    SNUG_OK = 0,
    SNUG_INVALID_ARGUMENT = 1, /* includes inputs that the model cannot take */
    SNUG_NOT_FOUND = 2,
    SNUG_IO_ERROR = 3,
    SNUG_INVALID_MODEL = 4,
    SNUG_UNSUPPORTED = 5,
    SNUG_OUT_OF_MEMORY = 6,
    SNUG_DEVICE_UNAVAILABLE = 7,
    SNUG_DEVICE_ERROR = 8,
    SNUG_BUFFER_TOO_SMALL = 9,
    SNUG_INTERNAL_ERROR = 10,
    SNUG_CANCELLED = 11,
    SNUG_DEADLINE_EXCEEDED = 12,
} snug_status;

/* The cause of this thread's latest failure: one line, valid until its next call into Snug. */
SNUG_API const char *snug_last_error(void);

/* The version of the library in use; SNUG_VERSION is the header's. */
SNUG_API const char *snug_version(void);

/* ---- Tensors ---- */

/* The values are ONNX's. */
typedef enum snug_dtype {
    SNUG_DTYPE_NONE = 0,
    SNUG_FLOAT32 = 1,
    SNUG_UINT8 = 2,
    SNUG_INT8 = 3,
    SNUG_UINT16 = 4,
    SNUG_INT16 = 5,
    SNUG_INT32 = 6,
    SNUG_INT64 = 7,
    SNUG_BOOL = 9,
    SNUG_FLOAT16 = 10,
    SNUG_FLOAT64 = 11,
    SNUG_UINT32 = 12,
    SNUG_UINT64 = 13,
    SNUG_BFLOAT16 = 16,
} snug_dtype;

/* Bytes per element, or 0 for a value that names no type. */
SNUG_API size_t snug_dtype_size(snug_dtype dtype);

/* NumPy's name for the type, such as "float32". */
SNUG_API const char *snug_dtype_name(snug_dtype dtype);

typedef enum snug_location {
    SNUG_HOST = 0,   /* pinned or pageable; Snug finds out which */
    SNUG_DEVICE = 1, /* the runtime's device; on the CPU the same as SNUG_HOST */
} snug_location;

typedef struct snug_shape {
    int32_t rank;
    int64_t dims[SNUG_MAX_RANK];
} snug_shape;

/* Describes memory without owning it. Any alignment will do. */
typedef struct snug_tensor {
    void *data;
    snug_dtype dtype;
    snug_location location;
    snug_shape shape;
    const int64_t *strides; /* in elements, one per axis; NULL for dense row-major */
} snug_tensor;

/* Describes a DLPack tensor without a copy. The result borrows its data and strides. */
SNUG_API SNUG_MUST_CHECK snug_status snug_tensor_from_dlpack(const void *dl_tensor,
                                                             snug_tensor *tensor);

/* Reads a serialised ONNX TensorProto (a .pb file). Free tensor->data with snug_free. */
SNUG_API SNUG_MUST_CHECK snug_status snug_tensor_from_onnx(const void *bytes, size_t size,
                                                           snug_tensor *tensor);

/* Frees host memory that Snug handed over. */
SNUG_API void snug_free(void *memory);

/* ---- Runtime: one device, its memory pool and budget ---- */

typedef struct snug_runtime snug_runtime;

/* A cudaStream_t on CUDA, where NULL is the default stream. The CPU ignores it. */
typedef void *snug_stream;

/* Supplies scratch in place of the runtime's pool. `allocate` returns device memory aligned to
 * SNUG_SCRATCH_ALIGNMENT, or NULL. `release` is called once the device has finished with it. */
typedef struct snug_allocator {
    void *(*allocate)(void *user, size_t bytes);
    void (*release)(void *user, void *memory, size_t bytes);
    void *user;
} snug_allocator;

#define SNUG_SCRATCH_ALIGNMENT 256

typedef struct snug_runtime_options {
    size_t size;
    const char *device;      /* "auto" (default), "cpu", "cuda" or "cuda:N" */
    int32_t threads;         /* CPU threads per request; default: all that the process may use */
    int32_t lanes;           /* requests that may run at once */
    uint64_t budget;         /* cap on the device bytes that Snug takes; default: none */
    int64_t idle_timeout_ms; /* idle scratch goes back after this long; negative: only on trim */
    const char *cache_dir;   /* default: $SNUG_CACHE_DIR, else "snug" in the user's cache folder */
    snug_allocator scratch_allocator;
    bool no_cache;        /* keep nothing on disk */
    uint64_t cache_limit; /* bytes; the least recently used files go beyond it; default: 16 GiB */
    /* Told of what went wrong without failing a call, such as a cache folder that is full, a GPU
     * that "auto" cannot use, or a missing library that makes Snug slower. It is called on the
     * thread that creates the runtime, loads, builds or runs, and the message is one line. */
    void (*warn)(void *user, const char *message);
    void *warn_user;
    /* Gives back the stack that the CUDA context sets aside for kernels' threads: 264 MiB on an
     * H200. The context is the whole process's, so this is for programs whose only GPU work is
     * Snug's. The driver grows the stack again, with a wait, for a kernel that needs some. */
    bool shrink_context;
} snug_runtime_options;

SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_create(const snug_runtime_options *options,
                                                         snug_runtime **runtime);
SNUG_API void snug_runtime_release(snug_runtime *runtime);

typedef struct snug_device_info {
    size_t size;
    const char *device;      /* "cpu" or "cuda:N" */
    const char *description; /* the processor's name */
    const char *reason;      /* why "auto" passed over the GPU, or "" */
    int32_t ordinal;
    int32_t threads;
    bool is_host; /* the device computes in host memory */
} snug_device_info;

SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_device(const snug_runtime *runtime,
                                                         snug_device_info *info);

/* Device bytes held now. */
typedef struct snug_memory {
    size_t size;
    uint64_t weights; /* shared ones count once */
    uint64_t scratch;
    uint64_t buffers; /* from snug_runtime_allocate */
    uint64_t total;
    uint64_t peak; /* the highest total so far */
    uint64_t budget;
    uint64_t replays; /* an estimate for the driver's graphs: in the budget, but not in the total */
    /* Sums so far, which show what pressure on the budget costs. */
    uint64_t copied_weights;       /* bytes brought to the device, at loads and after evictions */
    uint64_t mappings;             /* times that pages were taken from the device */
    uint64_t mapping_microseconds; /* spent taking pages and giving them back, on all threads */
} snug_memory;

SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_memory(snug_runtime *runtime,
                                                         snug_memory *memory);

/* SNUG_DEVICE_ERROR if the device is lost for good, as a GPU is after a kernel's illegal access or
 * a hardware fault: only a new process can use it again. Ask after a call has failed. It waits for
 * weights that are on their way to the device, but for no request. */
SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_health(snug_runtime *runtime);

/* Gives idle memory back to the system. Weights stay. */
SNUG_API void snug_runtime_trim(snug_runtime *runtime);

/* Device memory for callers' own tensors, counted against the budget. The memory is ready for
 * work on `stream`, and is reused only after the work that `stream` holds when it is freed.
 * A stream that is being captured cannot allocate, and what it frees stays until the runtime goes.
 */
SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_allocate(snug_runtime *runtime, size_t bytes,
                                                           snug_stream stream, void **memory);
SNUG_API void snug_runtime_free(snug_runtime *runtime, void *memory, snug_stream stream);

/* Copies between any two places after the work on `stream`, and returns when it is done. */
SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_copy(snug_runtime *runtime, void *destination,
                                                       const void *source, size_t bytes,
                                                       snug_stream stream);

/* Waits for the work on `stream`. */
SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_synchronize(snug_runtime *runtime,
                                                              snug_stream stream);

/* Makes later work on `waiter` wait for the work now on `producer`, without blocking. */
SNUG_API SNUG_MUST_CHECK snug_status snug_runtime_order(snug_runtime *runtime, snug_stream producer,
                                                        snug_stream waiter);

/* Reads a size as people write it: "512MiB", "4 GB", "1.5G", "1048576". */
SNUG_API SNUG_MUST_CHECK snug_status snug_parse_size(const char *text, uint64_t *bytes);

/* ---- The cache: compiled engines, generated kernels and tuning results, kept on disk ----
 *
 * The cache never lies. An engine's key covers the model's content, external data included, the
 * options, the device and Snug's own code; kernels and tuning results add the libraries' versions.
 * Threads or processes that want one engine build it once, and other engines build alongside. An
 * entry appears whole or not at all, a damaged one is a miss, and a builder that dies blocks
 * nobody.
 *
 * These calls need no runtime, and are safe beside any. A NULL `folder` is the default one. */

typedef enum snug_cache_kind {
    SNUG_CACHE_ENGINE = 0,
    SNUG_CACHE_KERNEL = 1,
    SNUG_CACHE_TUNING = 2,
} snug_cache_kind;

typedef struct snug_cache_entry {
    snug_cache_kind kind;
    const char *path;
    const char *label; /* an engine's file name, device and precision when it was built; else "" */
    uint64_t bytes;
    int64_t last_use; /* seconds since 1970 */
} snug_cache_entry;

typedef struct snug_cache_listing {
    const char *folder;
    uint64_t bytes;
    size_t count;
    const snug_cache_entry *entries; /* the most recently used first */
} snug_cache_listing;

/* Free the listing with snug_free. A folder that does not exist is empty. */
SNUG_API SNUG_MUST_CHECK snug_status snug_cache_list(const char *folder,
                                                     snug_cache_listing **listing);

/* Removes what dead builders left, then the least recently used entries until at most `limit`
 * bytes remain; 0 removes all. Files that are not Snug's stay. `freed` may be NULL. */
SNUG_API SNUG_MUST_CHECK snug_status snug_cache_prune(const char *folder, uint64_t limit,
                                                      uint64_t *freed);

/* ---- Custom operators ---- */

/* Loads a shared library that implements snug/operators.h, and so runs its code. From then on every
 * model that this process loads may use its operators. Nothing else loads one: no model file,
 * engine file or request can. Loading the same content again does nothing. */
SNUG_API SNUG_MUST_CHECK snug_status snug_operators_load(const char *path);

/* ---- Engine: a compiled model ---- */

typedef struct snug_engine snug_engine;

/* The arithmetic inside a model. Inputs and outputs keep their declared types. */
typedef enum snug_precision {
    SNUG_PRECISION_DEFAULT = 0, /* fp32 on the CPU, tf32 on a GPU */
    SNUG_PRECISION_FP32 = 1,
    SNUG_PRECISION_TF32 = 2,
    SNUG_PRECISION_FP16 = 3,
    SNUG_PRECISION_BF16 = 4,
    /* Layers on bytes, and the rest in fp16, or fp32 on the CPU. A model that is not quantised
     * already needs calibration data. A device without the kernels warns, and computes as for the
     * rest. */
    SNUG_PRECISION_INT8 = 5,
    SNUG_PRECISION_FP8 = 6,
} snug_precision;

/* "fp32", "tf32", "fp16", "bf16", "int8", "fp8" or "default", and back. */
SNUG_API const char *snug_precision_name(snug_precision precision);
SNUG_API SNUG_MUST_CHECK snug_status snug_parse_precision(const char *text,
                                                          snug_precision *precision);

typedef struct snug_profile_range {
    const char *input;
    snug_shape min;
    snug_shape opt;
    snug_shape max;
} snug_profile_range;

/* Profiles are optional. They say what to tune ahead (opt) and what to refuse (anything outside
 * every profile). A larger profile costs nothing until a request uses it: loading tunes the
 * smallest opt, and each other is tuned at its first request or by snug_engine_tune. Any number of
 * contexts may use one profile. An input that a profile does not name is unconstrained. */
typedef struct snug_profile {
    const snug_profile_range *ranges;
    size_t range_count;
} snug_profile;

#define SNUG_DEFAULT_LOOP_LIMIT 100000

/* Called on the thread that builds. `stage` is "reading", "calibrating", "waiting" (for another
 * builder), "compiling", "packing", "storing", "tuning" or "done", and `fraction` rises from 0 to 1
 * over the whole build. Returning false makes the call that is building fail with SNUG_CANCELLED.
 */
typedef bool (*snug_progress)(void *user, const char *stage, double fraction);

struct snug_port;

/* Typical requests, from which the ranges of a float model's activations are found. */
typedef struct snug_calibration_data {
    size_t size;
    size_t count;
    /* Describes request `index` by a tensor for each of the model's inputs. Their memory must last
     * until the next call or the end of loading. A request may be read several times. Returning
     * false fails the load. */
    bool (*read)(void *user, size_t index, const struct snug_port *inputs, size_t input_count,
                 snug_tensor *tensors);
    void *user;
    /* The layers that lose most stay in floating point, until the outputs are expected to be this
     * close to those of fp32, relative to their standard deviation, or no single layer loses a
     * quarter of it. Default 0.05 for int8, and 0.1 for fp8. */
    double tolerance;
} snug_calibration_data;

typedef struct snug_engine_options {
    size_t size;
    snug_precision precision; /* default for a .snug file: the one it was built with */
    const snug_profile *profiles;
    size_t profile_count;
    bool no_tuning; /* keep the first choice of kernels when a shape recurs */
    bool no_replay; /* launch kernels one by one, never as a CUDA graph */
    bool no_fusion; /* run the graph as written; for finding faults */

    /* Nodes that keep their declared types under fp16 and bf16, by their names in the file. A node
     * without a name goes by its first output. A name that no node has is an error. */
    const char *const *fp32_nodes;
    size_t fp32_node_count;

    /* The most iterations of all Loop and Scan nodes together in one request, beyond which it
     * fails. 0 means SNUG_DEFAULT_LOOP_LIMIT. */
    uint64_t loop_limit;
    /* Building can wait: loading only reads and checks the model, and takes no device memory. The
     * first call that needs a plan builds, and a run then tunes for its own shapes. If that build
     * fails or is cancelled, the next such call tries again. A new shape never rebuilds an engine.
     */
    bool deferred;
    snug_progress progress; /* must stay valid until the engine is built */
    void *progress_user;

    /* Equal inputs give the same bits in every run and every process, given the same device, thread
     * count and versions. Kernels are never tuned, and nothing is split or tiled for the budget. */
    bool deterministic;

    /* Results of the main graph's nodes, by name, that follow the model's own outputs in their
     * declared types; one that is an output already is not repeated. They are for finding faults:
     * nodes are not fused across them, and a .snug file does not keep them. */
    const char *const *extra_outputs;
    size_t extra_output_count;

    /* The caller vouches that each row of the outputs, along the first axis, depends only on the
     * same row of the inputs. Batches are then split and joined without a proof. Loading fails if
     * an input or output cannot have such rows. */
    bool independent_rows;

    /* Initializers of the main graph, by name, that a request may replace. Each becomes an input of
     * its own type and shape, after the model's own, and a new context has it bound to the file's
     * value. A .snug file does not keep this list. */
    const char *const *overridable;
    size_t overridable_count;

    /* For int8 and fp8. It is read during loading, even of a deferred engine, and a .snug file
     * keeps the result. */
    const snug_calibration_data *calibration;
} snug_engine_options;

/* Loads an .onnx or a .snug file, told apart by content.
 *
 * Equal weights are held once, on the device and on the host, whichever of the runtime's engines
 * they belong to. Tensors are compared byte for byte as they are packed, and shared by the page. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_load(snug_runtime *runtime, const char *path,
                                                      const snug_engine_options *options,
                                                      snug_engine **engine);

/* The same from memory, which is free again on return. ONNX external data is refused. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_load_memory(snug_runtime *runtime,
                                                             const void *bytes, size_t size,
                                                             const snug_engine_options *options,
                                                             snug_engine **engine);

/* Builds a deferred engine now. Does nothing to one that is built. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_build(snug_engine *engine);

/* Writes a self-contained .snug file, which appears whole or not at all. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_save(snug_engine *engine, const char *path);

SNUG_API void snug_engine_release(snug_engine *engine);

typedef enum snug_origin {
    SNUG_ORIGIN_BUILT = 0,
    SNUG_ORIGIN_CACHE = 1,
    SNUG_ORIGIN_FILE = 2,
    SNUG_ORIGIN_DEFERRED = 3, /* not yet built; the fields after `origin` are zero until it is */
} snug_origin;

typedef struct snug_engine_info {
    size_t size;
    size_t input_count;
    size_t output_count;
    const snug_profile *profiles;
    size_t profile_count;
    snug_precision precision; /* the one in use: on a CPU, fp32 unless it has the bf16 asked for */
    snug_origin origin;
    size_t imported_nodes;
    size_t device_nodes; /* after folding and fusion */
    size_t host_nodes;   /* shape arithmetic, evaluated once per plan */
    bool data_dependent; /* a size or a branch depends on the inputs' values */
    bool splits_batches; /* rows along the first axis are independent, by proof or by option */
    const char
        *batch_obstacle; /* why batches are not split, or NULL; valid as long as the engine */
} snug_engine_info;

SNUG_API SNUG_MUST_CHECK snug_status snug_engine_describe(const snug_engine *engine,
                                                          snug_engine_info *info);

/* An input or output. Output shapes are computed; the file's own claims are never believed. */
typedef struct snug_port {
    size_t size;
    const char *name;
    snug_dtype dtype;
    snug_shape shape;                     /* -1 for a size that varies, or for an unknown rank */
    const char *dim_names[SNUG_MAX_RANK]; /* a name or formula for each -1, else NULL */
    bool has_default; /* an overridable initializer, which requests may leave out */
} snug_port;

SNUG_API SNUG_MUST_CHECK snug_status snug_engine_input(const snug_engine *engine, size_t index,
                                                       snug_port *port);
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_output(const snug_engine *engine, size_t index,
                                                        snug_port *port);

typedef struct snug_calibrated_layer {
    const char *name;
    double loss;    /* the outputs' error over their deviation, if only its input is rounded */
    bool quantized; /* or else left in floating point */
    float low;      /* the range of its input */
    float high;
    float result_low; /* that of its result, if that is only another layer's residual; else zero */
    float result_high;
} snug_calibrated_layer;

typedef struct snug_calibration_report {
    size_t size;
    size_t request_count; /* 0 if the engine was not calibrated */
    double distance;      /* of the outputs from fp32's, in relative L2, on some of the requests */
    const snug_calibrated_layer *layers; /* those that could be quantised; the largest loss first */
    size_t layer_count;
} snug_calibration_report;

/* The result is valid as long as the engine. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_calibration(const snug_engine *engine,
                                                             snug_calibration_report *report);

typedef struct snug_property {
    const char *key;
    const char *value;
} snug_property;

/* What a model's file says of itself. Texts are never NULL, and end at their first zero byte. */
typedef struct snug_metadata {
    size_t size;
    const char *producer_name;
    const char *domain;
    const char *description;
    const char *graph_name;
    const char *graph_description;
    int64_t version;
    const snug_property *properties; /* metadata_props, in the file's order */
    size_t property_count;
    const char *const *overridable; /* the initializers that the file also lists as inputs */
    size_t overridable_count;
} snug_metadata;

/* The result is valid as long as the engine. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_metadata(const snug_engine *engine,
                                                          snug_metadata *metadata);

/* The compiled graph as text, a node per line. Free it with snug_free. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_dump(const snug_engine *engine, char **text);

typedef struct snug_named_shape {
    const char *input;
    snug_shape shape;
} snug_named_shape;

/* What a request needs, in bytes, with its inputs and outputs in device memory. */
typedef struct snug_need {
    size_t size;
    uint64_t scratch;
    uint64_t live; /* the most bytes alive at one time: no placement can use less */
    uint64_t weights;
    bool complete;  /* false if scratch covers only the part before a data-dependent size */
    uint64_t least; /* the scratch that would do under a budget, by splitting and tiling */
} snug_need;

/* Memory follows the request: scratch is sized by the actual shapes. These calls run nothing.
 * An input with a fixed shape may be left out of `shapes`. A profile's need is that of its `max`,
 * and an engine's is the largest over its profiles (or that of its fixed shapes). */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_memory_for(snug_engine *engine,
                                                            const snug_named_shape *shapes,
                                                            size_t count, snug_need *need);
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_memory_for_profile(snug_engine *engine,
                                                                    size_t profile,
                                                                    snug_need *need);
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_memory(snug_engine *engine, snug_need *need);

/* The largest shape that an output can have at these input shapes, whatever the inputs' values.
 * It is exact if the shape does not depend on data. An axis with no known bound is -1, and so is
 * an unknown rank. Runs nothing. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_output_bound(snug_engine *engine,
                                                              const snug_named_shape *shapes,
                                                              size_t count, size_t output,
                                                              snug_shape *bound);

/* A buffer of a plan. It is alive from first_step to last_step, both included. */
typedef struct snug_plan_buffer {
    const char *name;
    uint64_t offset;
    uint64_t bytes;
    int32_t first_step;
    int32_t last_step;
} snug_plan_buffer;

typedef struct snug_plan_report {
    size_t step_count;
    const char *const *step_names;
    size_t buffer_count;
    const snug_plan_buffer *buffers;
    size_t output_count; /* 0 if the outputs' shapes depend on data */
    const snug_shape *output_shapes;
} snug_plan_report;

/* The plan behind snug_engine_memory_for. Free the report with snug_free. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_plan_report(snug_engine *engine,
                                                             const snug_named_shape *shapes,
                                                             size_t count,
                                                             snug_plan_report **report);

/* The plan that the request would take if it had only `scratch` bytes: that of a part of its batch,
 * tiled if need be. If nothing fits, it is the plan behind snug_need's `least`. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_plan_report_within(snug_engine *engine,
                                                                    const snug_named_shape *shapes,
                                                                    size_t count, uint64_t scratch,
                                                                    snug_plan_report **report);

/* Tunes for these shapes now, on Snug's own buffers. A shape that recurs is tuned anyway. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_tune(snug_engine *engine,
                                                      const snug_named_shape *shapes, size_t count);

/* On a GPU, a shape that recurs is tuned on a thread of the runtime's while requests go on. This
 * waits until the engine has no such work left. Tuning that gave way, to a request that needed its
 * memory or to a trim or an eviction, resumes only after more runs. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_wait_tuned(snug_engine *engine);

/* Gives the weights' device memory back once no request uses it. The next request restores it.
 * Weights that a resident engine shares stay until that one is evicted or released too.
 * Fails while a context that was captured into the caller's CUDA graph holds them. */
SNUG_API SNUG_MUST_CHECK snug_status snug_engine_evict(snug_engine *engine);

typedef struct snug_engine_stats {
    size_t size;
    uint64_t runs;
    uint64_t failures;
    uint64_t plans_built;
    uint64_t replays;      /* runs that used a CUDA graph */
    uint64_t evictions;    /* times it ceased to be resident */
    uint64_t splits;       /* runs whose batch was split to fit the budget */
    uint64_t memory_waits; /* runs that waited for other requests' memory */
    uint64_t size_waits;   /* waits for a size that depends on data */
    uint64_t staged_bytes; /* inputs and outputs copied on the caller's behalf */
    uint64_t weights;      /* those that it shares with other engines included */
    uint64_t peak_scratch;
    bool resident; /* all of the weights are on the device */
} snug_engine_stats;

SNUG_API SNUG_MUST_CHECK snug_status snug_engine_statistics(snug_engine *engine,
                                                            snug_engine_stats *stats);

/* ---- Survey: what a model holds ---- */

typedef struct snug_missing_operator {
    const char *name; /* with its domain, such as "com.microsoft.Attention" */
    size_t node_count;
} snug_missing_operator;

/* A tensor that a node of the main graph computes. */
typedef struct snug_value {
    const char *name; /* as extra_outputs takes it */
    const char *node; /* as fp32_nodes takes it; for a function, the node inside that gives it */
    const char *op;
    snug_dtype dtype;
    const size_t *sources; /* the earlier values of the list that the node reads */
    size_t source_count;
} snug_value;

typedef struct snug_survey {
    const snug_missing_operator *missing; /* every operator that Snug lacks */
    size_t missing_count;
    /* In an order in which they can run, without constants, sizes and what no output needs. Empty
     * if an operator is missing. */
    const snug_value *values;
    size_t value_count;
} snug_survey;

/* Reads an .onnx or a .snug file, and needs no runtime. A missing operator is no failure here.
 * Free the survey with snug_free. */
SNUG_API SNUG_MUST_CHECK snug_status snug_survey_model(const char *path, snug_survey **survey);

/* ---- Context: one request's shapes and bindings ----
 *
 * Tensors may live anywhere: host or device, pinned or pageable, in any mix, strided or
 * unaligned. Snug stages what needs it and copies nothing else. A run reads the inputs as they
 * are at that run and executes exactly once; tuning and warm-up never touch the caller's buffers.
 * Only a run that a kernel's fault has failed may be repeated, to find the node.
 *
 * Scratch is shared: all engines of a runtime draw on one pool, and an idle context holds no
 * device memory.
 *
 * The budget holds. Under pressure a request releases idle scratch, and then takes the cheapest way
 * in: it splits a batch whose rows are independent, tiles its picture, evicts weights, or waits for
 * running requests. If nothing fits, it fails with SNUG_OUT_OF_MEMORY before anything is launched,
 * and the message gives the least bytes that would do and the node that needs them.
 *
 * Any picture fits. A convolutional model runs a large picture in bands of rows, with the whole
 * picture's answer to rounding. Inputs and outputs on the host need not fit the budget.
 *
 * Snug is a good neighbour. Nothing that it does in the background makes the application's own CUDA
 * calls fail: it never captures a stream. It warns when it must take a slower path. */

typedef struct snug_context snug_context;

SNUG_API SNUG_MUST_CHECK snug_status snug_context_create(snug_engine *engine,
                                                         snug_context **context);
SNUG_API void snug_context_release(snug_context *context);

/* Binds an input until it is bound again. The description is copied, the data is not.
 * NULL returns an input that has a default to it. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_input(snug_context *context, const char *name,
                                                            const snug_tensor *tensor);

/* Binds an output to the caller's memory; NULL unbinds it. A dense tensor may have any shape with
 * enough elements; a strided one must have the result's shape. If it is too small the run fails
 * with SNUG_BUFFER_TOO_SMALL, and snug_context_output gives the shape needed. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_output(snug_context *context,
                                                             const char *name,
                                                             const snug_tensor *tensor);

/* Supplies memory for an unbound output. `tensor` arrives with the final dtype and shape; set its
 * data and location, and return true. Returning false, or no data for bytes > 0, fails that run. */
typedef bool (*snug_output_allocator)(void *user, size_t index, size_t bytes, snug_tensor *tensor);

/* Outputs are ordered: the allocator is called exactly once per unbound output per run, on the
 * calling thread, before enqueue returns, with the exact size (zero included). So a copy enqueued
 * next on the same stream is valid with no synchronisation. With no allocator, unbound outputs
 * go to host memory that the context owns until its next run. */
SNUG_API void snug_context_set_output_allocator(snug_context *context,
                                                snug_output_allocator allocator, void *user);

/* Accepts only shapes within this profile; -1, the default, accepts those within any. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_profile(snug_context *context,
                                                              int32_t profile);

/* Runs in the caller's device memory instead of the pool; NULL returns to the pool. The memory
 * must be aligned to SNUG_SCRATCH_ALIGNMENT and as large as snug_context_memory says. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_scratch(snug_context *context, void *memory,
                                                              size_t bytes);

/* The need of the request as now bound, staging included. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_memory(snug_context *context, snug_need *need);

/* A small request does not wait out a large one. Snug estimates each request's cost, and lets one
 * that is much cheaper overtake: in the wait for a lane or memory, and on a GPU. The large ones
 * still get about half of the time or more. A higher priority goes first whatever the costs, and
 * can starve a lower one. The default is 0. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_priority(snug_context *context,
                                                               int32_t priority);

/* Each later run, enqueue or submit fails with SNUG_DEADLINE_EXCEEDED if, this long after the
 * call, it is still waiting (for a thread, another thread's build, a lane, memory or weights) or
 * has a segment left to launch. What has been launched runs to its end. 0, the default, is none. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_timeout(snug_context *context,
                                                              double seconds);

/* From any thread. The request in progress, if there is one, stops with SNUG_CANCELLED where a
 * timeout would stop it. True if it had launched nothing, and so will never write its outputs. */
SNUG_API bool snug_context_cancel(snug_context *context);

/* Asked on the request's thread, about every 20 ms while the request waits there or passes from one
 * segment to the next. Returning true cancels the request. NULL, the default, asks nothing. */
typedef bool (*snug_cancel_check)(void *user);
SNUG_API SNUG_MUST_CHECK snug_status snug_context_set_cancel_check(snug_context *context,
                                                                   snug_cancel_check check,
                                                                   void *user);

/* The seconds that the latest request spent in those waits. Ask once it has ended. */
SNUG_API double snug_context_waited(const snug_context *context);

/* Runs, and returns with the results in place. Device inputs must be complete beforehand. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_run(snug_context *context);

/* Runs after the work on `stream`. Pageable inputs have been read when it returns; device and
 * pinned tensors are read and written in stream order. It waits for the device only where a size
 * depends on data, or to fill an output in pageable host memory. Like a run, it may first wait for
 * a lane or for room in the budget, and so for earlier requests to end.
 *
 * If the caller is capturing `stream` into a CUDA graph, the context needs scratch of its own,
 * every tensor bound to device or pinned memory, and a model whose sizes do not depend on data.
 * Otherwise the call fails with SNUG_UNSUPPORTED before it touches the stream. The weights then
 * stay on the device until the context is released, which must be after the graph's last launch has
 * ended. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_enqueue(snug_context *context,
                                                          snug_stream stream);

/* Called once, on a thread of the runtime's, when a submitted request has ended; snug_last_error
 * there gives the cause of a failure. It may read the outputs, submit again or release anything. */
typedef void (*snug_completion)(void *user, snug_status status);

/* Returns at once, and has a thread of the runtime's do snug_context_run, output allocator
 * included. Requests of equal rank start in order of submission. Until the end, the tensors must
 * stay as they are, and the context takes only snug_context_wait, _done, _inputs_consumed, _cancel
 * and _release, which waits. `completion` may be NULL, and is not called if this call fails. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_submit(snug_context *context,
                                                         snug_completion completion, void *user);

/* Waits for the latest enqueue and reports a fault that its kernels found, such as a bad index; or
 * waits for the latest submit, its completion included, and reports how it ended. It does not
 * wait for launches of the caller's own graph, but reports a fault that they have left. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_wait(snug_context *context);

/* True once the latest enqueue or submit has ended, its completion included, so that its tensors
 * and the context may be reused. Never waits. */
SNUG_API bool snug_context_done(snug_context *context);

/* An event tells when the latest enqueue has read its inputs, so that they may be written again.
 * The first asks without waiting, the second waits, and the third makes later work on `stream`
 * wait. Once a context has been asked, its enqueues mark the event right after the last reader;
 * before that, and for a split batch or a size that depends on data, it may be as late as the run's
 * end. */
SNUG_API bool snug_context_inputs_consumed(snug_context *context);
SNUG_API SNUG_MUST_CHECK snug_status snug_context_wait_for_inputs(snug_context *context);
SNUG_API SNUG_MUST_CHECK snug_status snug_context_order_after_inputs(snug_context *context,
                                                                     snug_stream stream);

/* Describes an output of the latest run. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_output(const snug_context *context, size_t index,
                                                         snug_tensor *tensor);

typedef struct snug_kernel_time {
    const char *node;
    const char *op;
    const char *kernel;
    double microseconds;
} snug_kernel_time;

/* Runs once, timing each kernel apart. The list is the context's until its next run. */
SNUG_API SNUG_MUST_CHECK snug_status snug_context_time_kernels(snug_context *context,
                                                               const snug_kernel_time **times,
                                                               size_t *count);

#ifdef __cplusplus
}
#endif

#endif
