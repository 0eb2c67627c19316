#include "settings/typed.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define UNSEEN '\0'

/* What editors, word processors and web pages leave in place of a plain character. */
static const struct {
    char plain;
    const char *forms[12];
} stand_ins[] = {
    {' ', {"\t", "\r", "\n", "\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u202f", "\u3000"}},
    {'-', {"\u2010", "\u2011", "\u2013", "\u2014", "\u2212"}},
    {'"', {"\u201c", "\u201d", "\u201e", "\u00ab", "\u00bb"}},
    {'\'', {"\u2018", "\u2019", "\u201a", "`"}},
    {UNSEEN, {"\ufeff", "\u00ad", "\u200b", "\u200e", "\u200f", "\u2060"}},
};

/* Moves past the first character, and gives its plain form. */
static char take_plain(rp_span *text)
{
    char plain = *text->start;
    size_t size = 1;
    for (size_t i = 0; i < RP_COUNT(stand_ins); i++)
        for (const char *const *form = stand_ins[i].forms; *form; form++)
            if (strlen(*form) <= text->length && !memcmp(text->start, *form, strlen(*form))) {
                plain = stand_ins[i].plain;
                size = strlen(*form);
            }
    *text = (rp_span){text->start + size, text->length - size};
    return plain;
}

static bool is_blank(char plain)
{
    return plain == ' ' || plain == UNSEEN;
}

rp_span rp_span_of(const char *text)
{
    return (rp_span){text, strlen(text)};
}

size_t rp_blank_size(const char *text)
{
    rp_span rest = {text, strnlen(text, 4)};
    return *text && is_blank(take_plain(&rest)) ? (size_t)(rest.start - text) : 0;
}

typedef struct {
    const char *start;
    const char *end;
    char plain;
} character;

/* The first and the last that are not blank. False if there are none. */
static bool find_ends(rp_span text, character *first, character *last)
{
    *first = *last = (character){text.start, text.start, UNSEEN};
    while (text.length) {
        character next = {.start = text.start};
        next.plain = take_plain(&text);
        next.end = text.start;
        if (is_blank(next.plain))
            continue;
        *last = next;
        if (!first->plain)
            *first = next;
    }
    return first->plain;
}

rp_span rp_trim(rp_span text)
{
    character first;
    character last;
    /* Two pairs, as in '"5m"', come from quoting for two shells. */
    for (int pairs = 0; find_ends(text, &first, &last) && pairs < 2; pairs++) {
        if (first.start == last.start || first.plain != last.plain || !strchr("\"'", first.plain))
            break;
        text = (rp_span){first.end, last.start - first.end};
    }
    return (rp_span){first.start, last.end - first.start};
}

bool rp_tidy(char *plain, size_t size, rp_span text)
{
    size_t used = 0;
    for (text = rp_trim(text); text.length && used + 1 < size;)
        if ((plain[used] = take_plain(&text)) != UNSEEN)
            used++;
    plain[used] = '\0';
    return !text.length;
}

/* Not tolower: in the host program's locale, I may not be a capital i. */
static int key_letter(char letter)
{
    return letter == '_' ? '-' : letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool rp_same_key(const char *key, const char *name)
{
    while (*key && key_letter(*key) == key_letter(*name))
        key++, name++;
    return !*key && !*name;
}

const char *rp_value_for(const char *assignment, const char *name)
{
    char key[32];
    size_t length = strcspn(assignment, "=");
    bool named = assignment[length] && rp_tidy(key, sizeof key, (rp_span){assignment, length}) &&
                 rp_same_key(key, name);
    return named ? assignment + length + 1 : NULL;
}

bool rp_parse_switch(const char *text, bool *on)
{
    static const char *const words[][7] = {
        [false] = {"off", "no", "false", "0", "none", "never", "disabled"},
        [true] = {"on", "yes", "true", "1", "enabled"},
    };
    char word[16];
    if (!rp_tidy(word, sizeof word, rp_span_of(text)))
        return false;
    for (size_t side = 0; side < RP_COUNT(words); side++)
        for (size_t i = 0; i < RP_COUNT(words[side]) && words[side][i]; i++)
            if (rp_same_key(word, words[side][i])) {
                *on = side;
                return true;
            }
    return false;
}

reprieve_status rp_check_typed_path(const char *path)
{
    rp_span bare = rp_trim(rp_span_of(path));
    const char *fault = NULL;
    if (strpbrk(path, "\r\n"))
        fault = "has a line end in it, perhaps from a file with DOS line ends; remove that";
    else if (bare.length != strlen(path))
        fault = "has quotes, spaces or invisible characters around it; remove them";
    else if (*path == '~' && (!path[1] || path[1] == '/'))
        fault = "has a ~ that no shell has expanded; write $HOME";
    if (!fault || !access(path, F_OK))
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_USAGE, "the path \"%.*s\" %s",
                   (int)(bare.length < 200 ? bare.length : 200), bare.start, fault);
}
