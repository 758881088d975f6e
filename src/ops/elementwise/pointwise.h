/* Building formulas, and reading them and activations from nodes. */
#pragma once

#include "ir/op.h"
#include "ops/elementwise/formula.h"

/* Each appends an instruction and returns its register. Pass 0 for operands past the arity. */
int sn_formula_input(sn_formula *formula, int input, snug_dtype dtype);
int sn_formula_real(sn_formula *formula, double value, snug_dtype dtype);
int sn_formula_integer(sn_formula *formula, int64_t value, snug_dtype dtype);
int sn_formula_apply(sn_formula *formula, sn_code code, snug_dtype dtype, int a, int b, int c);

snug_dtype sn_formula_dtype(const sn_formula *formula, int reg);

/* The register in another dtype: itself if it has that dtype already, else a CAST. */
int sn_formula_cast(sn_formula *formula, int reg, snug_dtype dtype);

/* The number of registers that a code reads. */
int sn_code_arity(sn_code code);

/* The formula of any node with `emit`, Pointwise included, over the dtypes of its values.
 * INPUT instructions number the node's inputs. */
SNUG_MUST_CHECK snug_status sn_node_formula(const sn_node *node, sn_formula *formula);

extern const sn_op sn_pointwise_op;

/* Gives a Pointwise node its formula. */
SNUG_MUST_CHECK snug_status sn_node_set_formula(sn_node *node, const sn_formula *formula);

/* Part of the signature of operators with an epilogue. */
#define SN_ACTIVATION_ATTRIBUTES "activation:i activation_b:f activation_c:f"

sn_activation sn_node_activation(const sn_node *node);
SNUG_MUST_CHECK snug_status sn_node_set_activation(sn_node *node, sn_activation activation);

/* Launches the reference interpreter, which writes the formula's result to output 0. */
SNUG_MUST_CHECK snug_status sn_formula_run(const sn_call *call, const sn_formula *formula);
