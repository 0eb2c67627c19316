#include "command/printable.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define WIDTH 100

/* Gives the character's length in bytes. Bad UTF-8 reads as a NUL. */
static size_t decode(const unsigned char *bytes, uint32_t *character)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : bytes[0] >= 0xc0 ? 2 : 1;
    uint32_t value = length == 1 ? bytes[0] : bytes[0] & 0xffU >> length;
    size_t taken = 1;
    for (; taken < length && (bytes[taken] & 0xc0) == 0x80; taken++)
        value = value << 6 | (bytes[taken] & 0x3f);
    bool valid = length == 1 ? value < 0x80
                             : taken == length && value >= least[length] && value <= 0x10ffff &&
                                   (value < 0xd800 || value > 0xdfff);
    *character = valid ? value : 0;
    return taken;
}

static bool steers(uint32_t character)
{
    return character < ' ' || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

static void print(FILE *to, const char *text, const char *end, const char *markup)
{
    for (size_t length; text < end; text += length) {
        uint32_t character;
        length = decode((const unsigned char *)text, &character);
        if (steers(character))
            fputs(REPLACEMENT, to);
        else if (length == 1 && strchr(markup, *text))
            fprintf(to, "&#%u;", character);
        else
            fwrite(text, 1, length, to);
    }
}

void rp_print_text(FILE *to, const char *text)
{
    print(to, text, strchr(text, '\0'), "");
}

void rp_print_html(FILE *to, const char *text)
{
    print(to, text, strchr(text, '\0'), "<>&\"'");
}

void rp_print_wrapped(int indent, const char *text)
{
    for (size_t column = indent, length; *(text += strspn(text, " ")); text += length) {
        length = strcspn(text, " ");
        if (column > (size_t)indent && column + 1 + length > WIDTH) {
            printf("\n%*s", indent, "");
            column = indent;
        } else if (column > (size_t)indent) {
            putchar(' ');
            column++;
        }
        print(stdout, text, text + length, "");
        column += length;
    }
    putchar('\n');
}
