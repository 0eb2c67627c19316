/* Each line of the input is one rank's header, from its placements on. It gets the data that it
 * asks for and the right checksums, and then the checkpoint is loaded in every way there is. */
#include "store/header.h"

#include <endian.h>
#include <unistd.h>

#include "store/box.h"
#include "store/copy.h"
#include "store/export.h"
#include "target.h"

#define RANKS_MAX 4
#define DATA_MAX (3 * RP_CHUNK)
#define OPENING \
    "{\"" RP_METADATA_KEY "\":{\"reprieve.chunk_bytes\":\"1048576\",\"reprieve.crc32c\":\""
#define FILLER 0x5a

/* The highest offset that ends an entry. */
static uint64_t data_size_for(const char *line, size_t length)
{
    uint64_t highest = 0;
    uint64_t number = 0;
    for (size_t i = 0; i + 1 < length; i++) {
        if (!memcmp(line + i, RP_ENTRY_CLOSING, 2) && number <= DATA_MAX)
            highest = MAX(highest, number);
        number = line[i] >= '0' && line[i] <= '9' ? 10 * number + line[i] - '0' : 0;
    }
    return highest;
}

/* From the heap and with no padding, where the sanitizer sees a read past the end. */
static bool parses(const char *header, size_t size, uint64_t data_size)
{
    char *exact = malloc(size + !size);
    rp_state *index = rp_state_new_index();
    reprieve_status status = rp_header_parse(memcpy(exact, header, size), size, data_size, index);
    REQUIRE(status == REPRIEVE_ERR_DAMAGED || (!status && index->size == data_size));
    rp_state_free(index);
    free(exact);
    return !status;
}

static bool put_shard(uint32_t rank, const char *line, size_t length, rp_shard *shard)
{
    uint64_t data_size = data_size_for(line, length);
    size_t used = rp_header_end_of_crcs(data_size) + strlen(RP_PLACEMENTS_OPENING) + length;
    size_t size = rp_round_up(used, RP_BLOCK);
    char *file = memset(malloc(size + data_size), ' ', size);
    char *data = memset(file + size, FILLER, data_size);
    stpcpy(mempcpy(file, &(uint64_t){htole64(size - RP_LENGTH_WORD)}, RP_LENGTH_WORD), OPENING);
    for (uint64_t at = 0; at < data_size; at += RP_CHUNK)
        rp_header_set_crc(file, at / RP_CHUNK, rp_crc(0, data + at, MIN(RP_CHUNK, data_size - at)));
    memcpy(mempcpy(file + rp_header_end_of_crcs(data_size), RP_PLACEMENTS_OPENING,
                   strlen(RP_PLACEMENTS_OPENING)),
           line, length);

    *shard = (rp_shard){size + data_size, rp_crc(0, file, size)};
    bool sound = parses(file, used, data_size);
    if (sound)
        put_file(rp_shard_name(rank).text, file, shard->size);
    free(file);
    return sound;
}

/* A read that succeeds must have filled every byte. */
static void load_box(reprieve_checkpoint *checkpoint, uint32_t rank, const rp_spec *stored,
                     bool inner_only)
{
    rp_box box;
    uint64_t size = rp_dtype_size(stored->dtype);
    for (size_t axis = 0; axis < stored->ndim; axis++) {
        box.offsets[axis] = inner_only ? stored->whole[axis] / 3 : 0;
        box.shape[axis] = stored->whole[axis] - box.offsets[axis];
        size *= box.shape[axis];
    }
    if (size > RANKS_MAX * DATA_MAX)
        return;
    char *data = calloc(size + !size, 1);
    REQUIRE(!reprieve_want(checkpoint, stored->name, data, stored->dtype, stored->ndim, box.shape,
                           stored->whole, box.offsets));
    reprieve_status status = reprieve_read(checkpoint, rank);
    REQUIRE(status == REPRIEVE_ERR_MISMATCH || (!status && !memchr(data, 0, size)));
    input_was_accepted &= !status;
    free(data);
}

static void load_all(reprieve_checkpoint *checkpoint)
{
    for (uint32_t rank = 0; rank < checkpoint->manifest.ranks; rank++) {
        rp_shard_file *file;
        REQUIRE(!rp_checkpoint_file(checkpoint, rank, &file));
        RP_EACH_TENSOR(tensor, rp_shard_index(file)) {
            load_box(checkpoint, rank, &tensor->spec, false);
            load_box(checkpoint, rank, &tensor->spec, true);
        }
    }
    rp_state *nothing = rp_state_new_index();
    rp_checkpoint_fill(checkpoint, RP_NO_RANK, nothing, true);
    rp_state_free(nothing);

    rp_exported result;
    rp_export_request request = {"export", .window = 16 * RP_BLOCK};
    input_was_accepted &= !rp_export(checkpoint, &request, &result);
    unlink(request.path);
    request.selection.only = "m";
    rp_export(checkpoint, &request, &result);
    unlink(request.path);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const char *line = (const char *)bytes;
    const char *end = line + size;
    parses(line, size, size ? *bytes : 0);

    rp_manifest manifest = {.shards = calloc(RANKS_MAX, sizeof(rp_shard))};
    input_was_accepted = size;
    for (; input_was_accepted && line < end && manifest.ranks < RANKS_MAX; manifest.ranks++) {
        const char *line_end = memchr(line, '\n', end - line);
        size_t length = (line_end ? line_end : end) - line;
        input_was_accepted =
            put_shard(manifest.ranks, line, length, &manifest.shards[manifest.ranks]);
        line = line_end ? line_end + 1 : end;
    }
    if (!input_was_accepted) {
        free(manifest.shards);
        return 0;
    }
    reprieve_checkpoint *checkpoint;
    REQUIRE(!rp_checkpoint_adopt(&checkpoint, FOLDER, manifest));
    load_all(checkpoint);
    rp_checkpoint_close(checkpoint);
    return 0;
}
