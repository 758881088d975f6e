/* A planner's bounded cache of templates. Tapes are replayed outside its lock. */
#include "plan/template.h"

/* Each template that is tried in vain costs part of a replay, so a key has only a few. */
#define MOST_PER_KEY 8
#define MOST_BYTES ((size_t)4 << 20)

static size_t bytes_of(const sn_template *template) {
    return sizeof *template + template->arena.bytes + sn_tape_bytes(&template->tape);
}

void sn_template_release(sn_template *template) {
    if (template != NULL && atomic_fetch_sub(&template->references, 1) == 1) {
        sn_tape_release(&template->tape);
        sn_arena_release(&template->arena);
        sn_free(template);
    }
}

/* Needs the lock. Overwrites the entry at `vacated`. */
static void put_first(sn_planner *planner, size_t vacated, sn_template *template) {
    for (; vacated > 0; vacated--) {
        planner->templates[vacated] = planner->templates[vacated - 1];
    }
    planner->templates[0] = (sn_kept_template){template->key, template};
}

static size_t retain_candidates(sn_planner *planner, sn_digest key, sn_template **candidates) {
    size_t count = 0;
    pthread_mutex_lock(&planner->lock);
    for (size_t i = 0; i < planner->template_count && count < MOST_PER_KEY; i++) {
        if (sn_digests_equal(planner->templates[i].key, key)) {
            atomic_fetch_add(&planner->templates[i].template->references, 1);
            candidates[count++] = planner->templates[i].template;
        }
    }
    pthread_mutex_unlock(&planner->lock);
    return count;
}

static void note_use(sn_planner *planner, sn_template *template) {
    pthread_mutex_lock(&planner->lock);
    for (size_t i = 0; i < planner->template_count; i++) {
        if (planner->templates[i].template == template) {
            put_first(planner, i, template);
            break;
        }
    }
    pthread_mutex_unlock(&planner->lock);
}

sn_template *sn_find_template(sn_planner *planner, sn_digest key, sn_evaluation *evaluation) {
    sn_template *candidates[MOST_PER_KEY];
    sn_template *found = NULL;
    size_t count = retain_candidates(planner, key, candidates);
    for (size_t i = 0; i < count; i++) {
        if (found == NULL && sn_tape_replay(&candidates[i]->tape, evaluation)) {
            found = candidates[i];
            note_use(planner, found);
            continue;
        }
        if (found == NULL) {
            sn_evaluation_clear(evaluation);
        }
        sn_template_release(candidates[i]);
    }
    return found;
}

void sn_keep_template(sn_planner *planner, sn_template *template) {
    if (bytes_of(template) > MOST_BYTES) {
        return;
    }
    sn_template *dropped[SN_MOST_TEMPLATES];
    size_t dropped_count = 0;
    size_t kept = 0;
    size_t siblings = 1;
    size_t bytes = bytes_of(template);
    atomic_fetch_add(&template->references, 1);
    pthread_mutex_lock(&planner->lock);
    for (size_t i = 0; i < planner->template_count; i++) {
        sn_template *other = planner->templates[i].template;
        bool is_surplus = sn_digests_equal(other->key, template->key) && ++siblings > MOST_PER_KEY;
        if (is_surplus || kept + 1 == SN_MOST_TEMPLATES || bytes + bytes_of(other) > MOST_BYTES) {
            dropped[dropped_count++] = other;
        } else {
            planner->templates[kept++] = planner->templates[i];
            bytes += bytes_of(other);
        }
    }
    put_first(planner, kept, template);
    planner->template_count = kept + 1;
    pthread_mutex_unlock(&planner->lock);
    for (size_t i = 0; i < dropped_count; i++) {
        sn_template_release(dropped[i]);
    }
}
