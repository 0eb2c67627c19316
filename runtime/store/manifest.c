#include "store/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "store/copy.h"
#include "store/files.h"

#define FORMAT 1

static json_t *crc_text(uint32_t crc)
{
    return json_sprintf("%08" PRIx32, crc);
}

static bool parse_crc(const char *text, uint32_t *crc)
{
    if (!text || strlen(text) != 8 || strspn(text, "0123456789abcdef") != 8)
        return false;
    *crc = strtoul(text, NULL, 16);
    return true;
}

static int add_to_crc(const char *text, size_t size, void *crc)
{
    *(uint32_t *)crc = rp_crc(*(uint32_t *)crc, text, size);
    return 0;
}

/* Covers the values rather than the file's bytes, so that an editor's reformatting is no damage. */
static bool checksum(const json_t *content, uint32_t *crc)
{
    *crc = 0;
    return !json_dump_callback(content, add_to_crc, crc,
                               JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(17));
}

static json_t *encode_files(const rp_manifest *manifest)
{
    json_t *files = json_array();
    for (uint32_t rank = 0; rank < manifest->ranks; rank++) {
        const rp_shard *shard = &manifest->shards[rank];
        if (json_array_append_new(files, json_pack("{sssIso}", "name", rp_shard_name(rank).text,
                                                   "size", (json_int_t)shard->size, "header_crc32c",
                                                   crc_text(shard->header_crc)))) {
            json_decref(files);
            return NULL;
        }
    }
    return files;
}

static json_t *encode(const char *name, const rp_manifest *manifest)
{
    return json_pack("{si ss sI sI sI sI sI sb ss sO* so}", "format", FORMAT, "name", name,
                     "sequence", (json_int_t)manifest->sequence, "step", (json_int_t)manifest->step,
                     "time_ms", (json_int_t)manifest->time_ms, "run_ms",
                     (json_int_t)manifest->run_ms, "ranks", (json_int_t)manifest->ranks, "finished",
                     manifest->finished, "tag", manifest->tag, "notes", manifest->notes, "files",
                     encode_files(manifest));
}

reprieve_status rp_manifest_write(const char *folder, const char *name, const rp_manifest *manifest)
{
    if (!manifest->ranks || manifest->step > INT64_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "cannot commit %s: bad step or number of ranks", name);
    json_t *content = encode(name, manifest);
    uint32_t crc;
    reprieve_status status =
        content && checksum(content, &crc) && !json_object_set_new(content, "crc32c", crc_text(crc))
            ? rp_write_json(rp_join(folder, RP_MANIFEST_FILE).text, content, 0666, true)
            : rp_fail(REPRIEVE_ERR_SYSTEM,
                      "cannot commit %s: out of memory, or its tag is not UTF-8", name);
    json_decref(content);
    return status;
}

/* A later format may have another kind of checksum. So ours is tried with our own version number
 * put in, which tells a later format from a flipped bit in that number. */
static reprieve_status verify(json_t *content, const char *path)
{
    json_t *number = json_object_get(content, "format");
    json_int_t format = json_integer_value(number);
    uint32_t stated;
    bool has_crc = parse_crc(json_string_value(json_object_get(content, "crc32c")), &stated);
    json_object_del(content, "crc32c");
    json_integer_set(number, FORMAT);
    uint32_t actual;
    if (!checksum(content, &actual))
        return rp_fail_memory();

    bool written_by_us = has_crc && stated == actual;
    if (format > FORMAT && !written_by_us)
        return rp_fail(REPRIEVE_ERR_MISMATCH,
                       "%s has format %lld, and this release reads up to %d; upgrade reprieve",
                       path, (long long)format, FORMAT);
    if (format != FORMAT || !written_by_us)
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s fails its checksum", path);
    return REPRIEVE_OK;
}

static bool decode_file(json_t *file, uint32_t rank, rp_shard *shard)
{
    const char *name;
    const char *crc;
    json_int_t size;
    if (json_unpack(file, "{sssIss}", "name", &name, "size", &size, "header_crc32c", &crc))
        return false;
    shard->size = size;
    return size >= 0 && !strcmp(name, rp_shard_name(rank).text) &&
           parse_crc(crc, &shard->header_crc);
}

/* Low enough that adding to it cannot overflow. */
static bool is_sane(json_int_t number)
{
    return number >= 0 && number < INT64_MAX / 2;
}

static bool decode(json_t *content, const json_t *files, rp_commit *commit)
{
    rp_manifest *manifest = &commit->manifest;
    json_int_t sequence, step, time_ms, run_ms, ranks;
    int finished;
    const char *name;
    const char *tag;
    if (json_unpack(content, "{ss sI sI sI sI sI sb ss}", "name", &name, "sequence", &sequence,
                    "step", &step, "time_ms", &time_ms, "run_ms", &run_ms, "ranks", &ranks,
                    "finished", &finished, "tag", &tag) ||
        !is_sane(sequence) || !is_sane(run_ms) || step < 0 || ranks < 1 ||
        (size_t)ranks != json_array_size(files) || !RP_COPY(manifest->tag, tag))
        return false;
    commit->foreign = strcmp(name, commit->name) != 0;
    manifest->sequence = sequence;
    manifest->step = step;
    manifest->time_ms = time_ms;
    manifest->run_ms = run_ms;
    manifest->ranks = ranks;
    manifest->finished = finished;
    manifest->notes = json_incref(json_object_get(content, "notes"));
    for (uint32_t rank = 0; rank < manifest->ranks; rank++)
        if (!decode_file(json_array_get(files, rank), rank, &manifest->shards[rank]))
            return false;
    return true;
}

static reprieve_status fill(json_t *content, const char *path, rp_commit *commit)
{
    const json_t *files = json_object_get(content, "files");
    commit->manifest.shards = calloc(json_array_size(files) + 1, sizeof(rp_shard));
    if (!commit->manifest.shards)
        return rp_fail_memory();
    if (decode(content, files, commit))
        return REPRIEVE_OK;
    rp_manifest_free(&commit->manifest);
    return rp_fail(REPRIEVE_ERR_DAMAGED, "%s has a missing or impossible field", path);
}

reprieve_status rp_manifest_read(const char *folder, rp_commit *commit)
{
    rp_path path = rp_join(folder, RP_MANIFEST_FILE);
    json_t *content;
    struct stat info;
    reprieve_status status = rp_read_object(path.text, &content, &info);
    if (status)
        return status;
    commit->changed = info.st_ctim;
    status = verify(content, path.text);
    if (!status)
        status = fill(content, path.text, commit);
    json_decref(content);
    return status;
}

uint64_t rp_manifest_size(const rp_manifest *manifest)
{
    uint64_t size = 0;
    for (uint32_t rank = 0; rank < manifest->ranks; rank++)
        size += manifest->shards[rank].size;
    return size;
}

void rp_manifest_free(rp_manifest *manifest)
{
    json_decref(manifest->notes);
    free(manifest->shards);
    *manifest = (rp_manifest){0};
}
