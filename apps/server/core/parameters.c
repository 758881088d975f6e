/* Reads timeouts, priorities, classification and shared memory. */
#include "core/parameters.h"

#include "core/members.h"
#include "support/clock.h"

bool read_request_parameters(const json_t *parameters, infer_request *request) {
    const json_t *timeout;
    TRY(get_member(parameters, "timeout", JSON_INTEGER, &timeout));
    request->work.timeout_ns = duration_ns((double)json_integer_value(timeout), NS_PER_US);
    /* As in Triton, a priority that names no level is the default. */
    request->work.priority = json_integer_value(json_object_get(parameters, "priority"));
    return true;
}

bool read_input_parameters(const json_t *parameters, infer_request *request, request_input *input) {
    region_part *part = &input->region;
    TRY(find_region_part(request->regions, parameters, part));
    return part->owner == NULL ||
           (lend_input(input, (span){NULL, part->bytes}, "shared_memory_byte_size") &&
            read_region(part, &input->owned, &input->bytes));
}

bool read_output_parameters(const json_t *parameters, infer_request *request,
                            request_output *output) {
    const json_t *classes;
    TRY(get_member(parameters, "classification", JSON_INTEGER, &classes));
    output->classes = (size_t)json_integer_value(classes);
    return find_region_part(request->regions, parameters, &output->region);
}
