/* The activation of an epilogue, for reference kernels. In the common subset of C and CUDA. */
#pragma once

#include "ops/element.h"
#include "ops/elementwise/scalar.h"

#define SN_ACTIVATION_CASE(code, arity, expression)                                                \
    case SN_CODE_##code:                                                                           \
        return expression;

#pragma push_macro("F")
#undef F
#define F(name) name

/* SN_CODE_NONE gives `a` back. */
SN_ELEMENT double sn_activate(sn_activation activation, double a) {
    typedef double T;
    T b = activation.b;
    T c = activation.c;
    switch (activation.code) {
        SN_REAL_FUNCTIONS(SN_ACTIVATION_CASE)
    default:
        return a;
    }
}

#pragma pop_macro("F")
#undef SN_ACTIVATION_CASE
