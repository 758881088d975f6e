/* Steps wait for each other exactly where their bytes meet. */
#include "plan/precedence.h"
#include "support/rig.h"

typedef struct script {
    sn_step steps[SN_LONGEST_STRETCH];
    sn_operand operands[SN_LONGEST_STRETCH][2];
    size_t count;
} script;

static sn_operand rows(size_t offset, int64_t count, int64_t width, int64_t pitch) {
    return (sn_operand){
        .tensor = {.dtype = SNUG_UINT8, .rank = 2, .dims = {count, width}, .strides = {pitch, 1}},
        .space = SN_SPACE_SCRATCH,
        .offset = offset,
    };
}

static sn_operand bytes(size_t offset, int64_t size) {
    return rows(offset, 1, size, size);
}

static sn_step *add_step(script *self, sn_operand input, sn_operand output) {
    sn_operand *operands = self->operands[self->count];
    operands[0] = input;
    operands[1] = output;
    self->steps[self->count] =
        (sn_step){.inputs = operands, .outputs = operands + 1, .input_count = 1, .output_count = 1};
    return &self->steps[self->count++];
}

static void branches_fork_and_join(void **state) {
    (void)state;
    script self = {0};
    add_step(&self, bytes(0, 10), bytes(10, 10));
    add_step(&self, bytes(10, 10), rows(100, 4, 3, 8));
    add_step(&self, bytes(10, 10), rows(103, 4, 5, 8));
    add_step(&self, bytes(100, 32), bytes(200, 10));
    add_step(&self, bytes(0, 10), bytes(300, 10));
    sn_precedence found;
    sn_find_precedence(self.steps, self.count, &found);
    const sn_step_set expected[] = {0, 1, 1, 2 | 4, 1};
    assert_memory_equal(found.after, expected, sizeof expected);
    assert_int_equal(found.last, 8 | 16);
}

static void workspaces_and_the_callers_tensors_count(void **state) {
    (void)state;
    script self = {0};
    add_step(&self, bytes(0, 1), bytes(1, 1));
    add_step(&self, bytes(10, 10), bytes(20, 10))->inputs[0].space = SN_SPACE_FIRST_PORT;
    add_step(&self, bytes(30, 10), bytes(40, 10))->outputs[0].space = SN_SPACE_FIRST_PORT + 1;
    sn_step *last = add_step(&self, bytes(50, 10), bytes(60, 10));
    last->workspace_offset = 39;
    last->workspace_size = 1;
    sn_precedence found;
    sn_find_precedence(self.steps, self.count, &found);
    const sn_step_set expected[] = {0, 1, 2, 4};
    assert_memory_equal(found.after, expected, sizeof expected);
}

static bool share_a_byte(const sn_operand *a, const sn_operand *b) {
    int8_t marks[256] = {0};
    bool shared = false;
    for (int8_t turn = 1; turn <= 2; turn++) {
        const sn_operand *operand = turn == 1 ? a : b;
        for (int64_t row = 0; row < operand->tensor.dims[0]; row++) {
            int8_t *start = marks + operand->offset + row * operand->tensor.strides[0];
            for (int64_t column = 0; column < operand->tensor.dims[1]; column++) {
                shared |= start[column] != 0 && start[column] != turn;
                start[column] = turn;
            }
        }
    }
    return shared;
}

static sn_operand random_rows(uint64_t *seed) {
    static const int64_t pitches[] = {8, 8, 8, 5, -8, 0};
    size_t offset = (size_t)random_between(seed, 32, 200);
    int64_t count = random_between(seed, 1, 4);
    int64_t width = random_between(seed, 1, 5);
    return rows(offset, count, width, pitches[random_next(seed) % SN_COUNT_OF(pitches)]);
}

static void no_two_steps_that_share_a_written_byte_are_unordered(void **state) {
    (void)state;
    for (uint64_t round = 1; round <= 50; round++) {
        uint64_t seed = round;
        script self = {0};
        while (self.count < SN_LONGEST_STRETCH) {
            sn_operand input = random_rows(&seed);
            add_step(&self, input, random_rows(&seed));
        }
        sn_precedence found;
        sn_find_precedence(self.steps, self.count, &found);
        sn_step_set before[SN_LONGEST_STRETCH] = {0};
        for (size_t i = 0; i < self.count; i++) {
            for (size_t j = i; j-- > 0;) {
                sn_step_set bit = (sn_step_set)1 << j;
                before[i] |= (found.after[i] & bit) != 0 ? bit | before[j] : 0;
                const sn_operand *ours = self.operands[i];
                const sn_operand *theirs = self.operands[j];
                bool meet = share_a_byte(ours, theirs + 1) || share_a_byte(ours + 1, theirs) ||
                            share_a_byte(ours + 1, theirs + 1);
                assert_true(!meet || (before[i] & bit) != 0);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(branches_fork_and_join),
        cmocka_unit_test(workspaces_and_the_callers_tensors_count),
        cmocka_unit_test(no_two_steps_that_share_a_written_byte_are_unordered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
