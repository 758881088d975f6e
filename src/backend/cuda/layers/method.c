/* Makes, launches and names methods, whichever solver is behind them. */
#include "backend/cuda/layers/method.h"

#include <stdio.h>
#include <string.h>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/product.h"
#include "backend/cuda/layers/cublas.h"
#include "backend/cuda/layers/cudnn.h"
#include "backend/cuda/layers/tiles.h"
#include "ops/elements.h"

snug_status sn_methods_add(sn_methods *methods, const sn_recipe *recipe, void *plan) {
    sn_method *method = sn_alloc(1, sizeof *method);
    if (method == NULL || sn_vector_push(methods, method) != SNUG_OK) {
        sn_cudnn_destroy(plan);
        sn_free(method);
        return sn_fail_host_memory();
    }
    atomic_init(&method->references, 1);
    method->recipe = *recipe;
    method->plan = plan;
    return SNUG_OK;
}

void sn_methods_release(sn_methods *methods) {
    for (size_t i = 0; i < methods->count; i++) {
        sn_method_release(methods->items[i]);
    }
    sn_vector_release(methods);
}

sn_method *sn_method_retain(sn_method *method) {
    atomic_fetch_add(&method->references, 1);
    return method;
}

void sn_method_release(sn_method *method) {
    if (method != NULL && atomic_fetch_sub(&method->references, 1) == 1) {
        sn_cudnn_destroy(method->plan);
        sn_free(method);
    }
}

/* The part of a problem that the solver is given. */
static sn_problem in_form(const sn_problem *problem, sn_form form) {
    sn_problem part = *problem;
    if (form != SN_FORM_WHOLE) {
        part.activation = (sn_activation){0};
    }
    if (form == SN_FORM_BARE) {
        part.has_bias = false;
        part.has_residual = false;
    }
    return part;
}

/* A form that leaves nothing more to the epilogue than the one before it is that one. */
static sn_form simplest_form(const sn_problem *problem, sn_form form) {
    if (form == SN_FORM_BARE && !problem->has_bias && !problem->has_residual) {
        form = SN_FORM_SUMS;
    }
    return form == SN_FORM_SUMS && problem->activation.code == SN_CODE_NONE ? SN_FORM_WHOLE : form;
}

snug_status sn_find_methods(sn_cuda_device *device, const sn_problem *problem,
                            const sn_search *search, sn_methods *methods) {
    sn_search settled = *search;
    settled.form = simplest_form(problem, search->form);
    if (settled.form != SN_FORM_WHOLE && problem->output_gap != 0) {
        return sn_fail(SNUG_UNSUPPORTED, "the epilogue needs a dense output");
    }
    if (search->solver == SN_SOLVER_TILES) {
        return sn_tiles_find(problem, search, methods);
    }
    const sn_problem part = in_form(problem, settled.form);
    if (search->solver == SN_SOLVER_ELEMENTS) {
        return sn_methods_add(methods, &(sn_recipe){.solver = SN_SOLVER_ELEMENTS}, NULL);
    }
    return search->solver == SN_SOLVER_CUBLAS ? sn_cublas_find(device, &part, &settled, methods)
                                              : sn_cudnn_find(device, &part, &settled, methods);
}

sn_method *sn_method_from_recipe(sn_cuda_device *device, const sn_problem *problem,
                                 const sn_recipe *recipe) {
    const sn_search search = {
        .solver = recipe->solver,
        .form = recipe->form,
        .count = 1,
        .workspace_limit = recipe->workspace_size,
        .first_rank = recipe->rank,
        .takes_anything = true,
    };
    if (recipe->solver == SN_SOLVER_CUBLAS && !sn_cublas_knows(device, recipe)) {
        return NULL;
    }
    sn_methods found = {0};
    snug_status status = recipe->solver == SN_SOLVER_CUBLAS
                             ? sn_methods_add(&found, recipe, NULL)
                             : sn_find_methods(device, problem, &search, &found);
    bool is_same =
        status == SNUG_OK && memcmp(&found.items[0]->recipe, recipe, sizeof *recipe) == 0;
    sn_method *method = is_same ? sn_method_retain(found.items[0]) : NULL;
    sn_methods_release(&found);
    return method;
}

static sn_tensor bound(const sn_problem *problem, const sn_addresses *addresses, sn_role role) {
    if (addresses->of[role] == NULL) {
        return (sn_tensor){0};
    }
    sn_tensor tensor = sn_convolution_tensor(problem, role);
    tensor.data = addresses->of[role];
    return tensor;
}

static snug_status launch_elements(sn_cuda_device *device, const sn_problem *problem,
                                   const sn_addresses *addresses, snug_stream stream) {
    const sn_convolution *convolution = &problem->convolution;
    sn_conv_args args = {
        .output = bound(problem, addresses, SN_ROLE_OUTPUT),
        .input = bound(problem, addresses, SN_ROLE_INPUT),
        .weights = bound(problem, addresses, SN_ROLE_WEIGHTS),
        .bias = bound(problem, addresses, SN_ROLE_BIAS),
        .residual = bound(problem, addresses, SN_ROLE_RESIDUAL),
        .window = {.rank = convolution->rank, .groups = convolution->groups},
        .activation = problem->activation,
        .transposed = convolution->is_transposed != 0,
    };
    args.bias.strides[0] = 1;
    for (int i = 0; i < convolution->rank; i++) {
        args.window.kernel[i] = convolution->axes[i].kernel;
        args.window.strides[i] = convolution->axes[i].stride;
        args.window.dilations[i] = convolution->axes[i].dilation;
        args.window.pads_begin[i] = convolution->axes[i].pad_begin;
        args.window.pads_end[i] = convolution->axes[i].pad_end;
    }
    return sn_cuda_launch_elements(&device->base, stream, SN_ELEMENT_conv, &args, sizeof args,
                                   sn_tensor_count(&args.output));
}

static snug_status launch_epilogue(const sn_problem *problem, sn_form form,
                                   const sn_addresses *addresses, snug_stream stream) {
    const sn_cuda_epilogue_args args = {
        .data = addresses->of[SN_ROLE_OUTPUT],
        .bias = form == SN_FORM_BARE ? addresses->of[SN_ROLE_BIAS] : NULL,
        .residual = form == SN_FORM_BARE ? addresses->of[SN_ROLE_RESIDUAL] : NULL,
        .dtype = problem->dtype,
        .bias_dtype = problem->dtype,
        .rows = sn_problem_rows(problem),
        .channels = sn_problem_columns(problem),
        .activation = problem->activation,
    };
    return sn_cuda_epilogue(stream, &args);
}

snug_status sn_method_launch(sn_cuda_device *device, const sn_problem *problem,
                             const sn_method *method, const sn_addresses *addresses,
                             snug_stream stream) {
    const sn_recipe *recipe = &method->recipe;
    if (recipe->solver == SN_SOLVER_ELEMENTS) {
        return launch_elements(device, problem, addresses, stream);
    }
    if (recipe->solver == SN_SOLVER_TILES) {
        return sn_tiles_launch(problem, recipe, addresses, stream);
    }
    const sn_problem part = in_form(problem, recipe->form);
    SN_TRY_IN(recipe->solver == SN_SOLVER_CUBLAS
                  ? sn_cublas_launch(device, &part, recipe, addresses, stream)
                  : sn_cudnn_launch(device, &part, method->plan, addresses, stream),
              "%s", sn_name_method(method).chars);
    if (recipe->form == SN_FORM_WHOLE) {
        return SNUG_OK;
    }
    return launch_epilogue(problem, recipe->form, addresses, stream);
}

sn_method_name sn_name_method(const sn_method *method) {
    static const char *const solvers[] = {"tile", "cublaslt", "cudnn", "cudnn-fallback"};
    static const char *const forms[] = {"", "+activation", "+epilogue"};
    const sn_recipe *recipe = &method->recipe;
    sn_method_name name = {"elements"};
    if (recipe->solver == SN_SOLVER_TILES) {
        snprintf(name.chars, sizeof name.chars, "%s:%s", solvers[recipe->solver],
                 sn_cuda_name_product(recipe->engine).chars);
    } else if (recipe->solver != SN_SOLVER_ELEMENTS) {
        snprintf(name.chars, sizeof name.chars, "%s:%d.%d%s", solvers[recipe->solver],
                 recipe->engine, recipe->rank, forms[recipe->form]);
    }
    return name;
}
