#include "target.h"

bool input_was_accepted;

void put_file(const char *name, const void *bytes, size_t size)
{
    mkdir(FOLDER, 0777);
    FILE *file = fopen(rp_join(FOLDER, name).text, "w");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
}
