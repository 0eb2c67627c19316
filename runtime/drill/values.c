/* docs/format.md describes the tree. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "drill/compare.h"

#define SHOWN_MAX 40

static bool is_kind(const json_t *node, const char *kinds)
{
    char word[32];
    const char *kind = json_string_value(json_array_get(node, 0));
    return kind && RP_FORMAT(word, " %s ", kind) && strstr(kinds, word);
}

static bool is_map(const json_t *node)
{
    return is_kind(node, " dict OrderedDict Counter defaultdict ");
}

static json_t *child_name(const char *name, json_t *key)
{
    char *dumped = json_is_string(key) ? NULL : json_dumps(key, JSON_ENCODE_ANY | JSON_COMPACT);
    json_t *joined =
        json_sprintf("%s%s%s", name, *name ? "." : "", dumped ? dumped : json_string_value(key));
    free(dumped);
    return joined;
}

/* The parser has bounded the depth. NOLINTNEXTLINE(misc-no-recursion) */
static void flatten(json_t *values, const char *name, json_t *node)
{
    bool is_set = is_kind(node, " set frozenset "); /* whose order changes with the process */
    json_t *items = json_array_get(node, is_map(node) ? 2 : 1);
    if (!json_array_size(items) || !(is_map(node) || is_set || is_kind(node, " list tuple "))) {
        /* Two paths can spell one name, as the keys 1 and "1" do. */
        json_t *earlier = json_object_get(values, name);
        json_object_set_new(values, name,
                            earlier ? json_pack("[OO]", earlier, node) : json_incref(node));
        return;
    }
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i), *index = json_integer((json_int_t)i);
        json_t *key = is_map(node) ? json_array_get(json_array_get(node, 1), i)
                      : is_set     ? item
                                   : index;
        json_t *child = key ? child_name(name, key) : NULL;
        if (child)
            flatten(values, json_string_value(child), item);
        json_decref(child);
        json_decref(index);
    }
}

json_t *rp_flatten_tree(const char *text, size_t size)
{
    json_t *tree = json_loadb(text, size, JSON_ALLOW_NUL, NULL), *node;
    json_t *values = json_is_object(tree) ? json_object() : NULL;
    const char *key;
    json_object_foreach(tree, key, node) {
        char name[64];
        RP_FORMAT(name, "reprieve.%s", key);
        flatten(values, strcmp(key, "state") ? name : "", node);
    }
    json_decref(tree);
    return values;
}

typedef struct {
    char text[SHOWN_MAX + sizeof "..."];
} excerpt;

static excerpt show(const json_t *value)
{
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII);
    excerpt shown = {"absent"};
    if (dumped)
        RP_FORMAT(shown.text, "%.*s%s", SHOWN_MAX, dumped, strlen(dumped) > SHOWN_MAX ? "..." : "");
    free(dumped);
    return shown;
}

void rp_compare_values(json_t *one, json_t *other, const char *where, rp_differences *result)
{
    json_t *names = json_copy(one), *unused;
    json_object_update(names, other);
    const char *name;
    json_object_foreach(names, name, unused) {
        json_t *expected = json_object_get(one, name), *actual = json_object_get(other, name);
        result->values++;
        if (!json_equal(expected, actual))
            rp_note_difference(result, name, "%s, not %s%s", show(actual).text, show(expected).text,
                               where);
    }
    json_decref(names);
}
