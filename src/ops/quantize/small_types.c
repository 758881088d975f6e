/* The table of small element types. */
#include "ops/quantize/small_types.h"

#include <math.h>

static const sn_small_type types[] = {
    {SN_FLOAT8_E4M3, "float8e4m3fn", SNUG_FLOAT32, 8, -448, 448, 3, 7, SN_ONLY_NAN},
    {18, "float8e4m3fnuz", SNUG_FLOAT32, 8, -240, 240, 3, 8, SN_NEGATIVE_ZERO_IS_NAN},
    {19, "float8e5m2", SNUG_FLOAT32, 8, -57344, 57344, 2, 15, SN_LIKE_IEEE},
    {20, "float8e5m2fnuz", SNUG_FLOAT32, 8, -57344, 57344, 2, 16, SN_NEGATIVE_ZERO_IS_NAN},
    {21, "uint4", SNUG_UINT8, 4, 0, 15, 0, 0, SN_ONLY_NAN},
    {22, "int4", SNUG_INT8, 4, -8, 7, 0, 0, SN_ONLY_NAN},
    {23, "float4e2m1", SNUG_FLOAT32, 4, -6, 6, 1, 1, SN_ONLY_NAN},
    {25, "uint2", SNUG_UINT8, 2, 0, 3, 0, 0, SN_ONLY_NAN},
    {26, "int2", SNUG_INT8, 2, -2, 1, 0, 0, SN_ONLY_NAN},
};

const sn_small_type *sn_small_type_find(int64_t number) {
    for (size_t i = 0; i < SN_COUNT_OF(types); i++) {
        if (types[i].number == number) {
            return &types[i];
        }
    }
    return NULL;
}

const sn_small_type *sn_node_small_type(const sn_node *node) {
    return sn_small_type_find(sn_node_int(node, "small_type", 0));
}

float sn_small_type_decode(const sn_small_type *type, unsigned code) {
    int sign = 1 << (type->bits - 1);
    int rest = (int)code & (sign - 1);
    bool has_sign = ((int)code & sign) != 0;
    if (type->holder != SNUG_FLOAT32) {
        return (float)(!has_sign ? rest : type->holder == SNUG_INT8 ? rest - sign : rest + sign);
    }
    int one = 1 << type->mantissa_bits;
    int exponent = rest / one;
    float size = ldexpf((float)(rest % one + (exponent > 0 ? one : 0)),
                        SN_MAX(exponent, 1) - type->bias - type->mantissa_bits);
    if (size > type->highest) {
        size = type->specials == SN_LIKE_IEEE && rest % one == 0 ? INFINITY : NAN;
    } else if (type->specials == SN_NEGATIVE_ZERO_IS_NAN && has_sign && rest == 0) {
        size = NAN;
    }
    return has_sign ? -size : size;
}
