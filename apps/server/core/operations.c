/* Answers the operations, from the registry and its descriptions. */
#include "core/operations.h"

#include <string.h>

#include "core/describe.h"
#include "core/members.h"

static bool give(json_t *document, json_t **answer) {
    *answer = document;
    return obtained(document);
}

bool server_live(const operation_call *call, json_t **answer) {
    return check_devices(&call->models->host) && give(json_pack("{sb}", "live", true), answer);
}

bool server_ready(const operation_call *call, json_t **answer) {
    TRY(check_devices(&call->models->host));
    TRY(!call->models->host.draining || reject("the server is shutting down"));
    TRY(call->models->started || reject("the server is loading its models"));
    return give(json_pack("{sb}", "ready", true), answer);
}

bool server_metadata(const operation_call *call, json_t **answer) {
    return give(describe_server(call->models->host.regions.is_allowed), answer);
}

static bool describe_with(json_t *(*describe)(const served_model *, const model_version *),
                          const operation_call *call, json_t **answer) {
    served_model *served;
    model_version *version;
    TRY(acquire_model(call->models, call->name, call->version, &served, &version));
    bool done = give(describe(served, version), answer);
    release_model(served);
    return done;
}

static json_t *describe_readiness(const served_model *served, const model_version *version) {
    (void)version;
    return json_pack("{ss sb}", "name", served->name, "ready", true);
}

bool model_ready(const operation_call *call, json_t **answer) {
    return describe_with(describe_readiness, call, answer) && check_devices(&call->models->host);
}

bool model_metadata(const operation_call *call, json_t **answer) {
    return describe_with(describe_model, call, answer);
}

bool model_configuration(const operation_call *call, json_t **answer) {
    return describe_with(describe_config, call, answer);
}

static bool add_named_statistics(const operation_call *call, json_t *list) {
    served_model *served;
    model_version *version;
    TRY(acquire_model(call->models, call->name, call->version, &served, &version));
    add_statistics(list, served, call->version != NULL ? version : NULL);
    release_model(served);
    return true;
}

static bool add_all_statistics(registry *models, json_t *list) {
    model_states states;
    TRY(read_states(models, false, &states));
    for (size_t i = 0; i < states.count; i++) {
        if (states.items[i].served != NULL) {
            add_statistics(list, states.items[i].served, NULL);
        }
    }
    release_states(&states);
    return true;
}

bool model_statistics(const operation_call *call, json_t **answer) {
    json_t *list = json_array();
    TRY(give(json_pack("{so}", "model_stats", list), answer));
    return call->name != NULL ? add_named_statistics(call, list)
                              : add_all_statistics(call->models, list);
}

bool repository_index(const operation_call *call, json_t **answer) {
    const json_t *ready;
    model_states states;
    TRY(get_member(call->body, "ready", JSON_TRUE, &ready) &&
        read_states(call->models, true, &states));
    bool done = give(describe_index(&states, json_is_true(ready)), answer);
    release_states(&states);
    return done;
}

/* Any page may have a browser send a POST to loopback, but cannot keep it from naming the origin.
 */
static bool check_origin(const operation_call *call) {
    return !call->is_from_page ||
           reject_as(
               PROBLEM_FORBIDDEN,
               "a request with an Origin header may change the server only if it has a token");
}

static bool check_control(const operation_call *call) {
    TRY(check_origin(call));
    return call->models->host.options->allow_load ||
           reject_as(PROBLEM_FORBIDDEN, "load and unload are off: start the server with "
                                        "--allow-load or --model-control-mode=explicit");
}

static bool check_no_files(const json_t *parameters) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)parameters, key, value) {
        TRY(strncmp(key, "file:", strlen("file:")) != 0 ||
            reject("a load cannot bring files: put the model in the repository"));
    }
    return true;
}

bool repository_load(const operation_call *call, json_t **answer) {
    (void)answer;
    const json_t *parameters;
    const json_t *config;
    return check_control(call) && get_member(call->body, "parameters", JSON_OBJECT, &parameters) &&
           get_member(parameters, "config", JSON_STRING, &config) && check_no_files(parameters) &&
           load_named(call->models, call->name, json_string_value(config));
}

bool repository_unload(const operation_call *call, json_t **answer) {
    (void)answer;
    TRY(check_control(call));
    unload_named(call->models, call->name);
    return true;
}

static bool region_status(const operation_call *call, bool is_cuda, json_t **answer) {
    return give(json_array(), answer) &&
           describe_regions(&call->models->host.regions, is_cuda, call->name, *answer);
}

static bool change_regions(const operation_call *call, bool is_cuda, bool registers) {
    model_host *host = &call->models->host;
    TRY(!host->regions.is_allowed || check_origin(call));
    if (registers) {
        return register_region(&host->regions, &host->places, is_cuda, call->name, call->body);
    }
    unregister_regions(&host->regions, is_cuda, call->name);
    return true;
}

bool system_region_status(const operation_call *call, json_t **answer) {
    return region_status(call, false, answer);
}

bool register_system_region(const operation_call *call, json_t **answer) {
    (void)answer;
    return change_regions(call, false, true);
}

bool unregister_system_region(const operation_call *call, json_t **answer) {
    (void)answer;
    return change_regions(call, false, false);
}

bool cuda_region_status(const operation_call *call, json_t **answer) {
    return region_status(call, true, answer);
}

bool register_cuda_region(const operation_call *call, json_t **answer) {
    (void)answer;
    return change_regions(call, true, true);
}

bool unregister_cuda_region(const operation_call *call, json_t **answer) {
    (void)answer;
    return change_regions(call, true, false);
}
