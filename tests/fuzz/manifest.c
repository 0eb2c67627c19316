/* The input is a manifest. It is read as it is, and again with its checksum put right. */
#include "store/manifest.h"

#include <string.h>

#include "store/copy.h"
#include "store/verify.h"
#include "target.h"

static void ignore_verdict(void *context, const char *name, rp_verdict verdict)
{
    (void)context, (void)name;
    REQUIRE(verdict != RP_PRUNED);
}

static void read_manifest(const void *bytes, size_t size)
{
    put_file(RP_MANIFEST_FILE, bytes, size);
    reprieve_checkpoint *checkpoint;
    reprieve_status status = rp_checkpoint_open(&checkpoint, FOLDER);
    REQUIRE(!status || status == REPRIEVE_ERR_DAMAGED || status == REPRIEVE_ERR_MISMATCH);
    rp_checkpoint_close(checkpoint);
    input_was_accepted = !status;
    if (status)
        return;
    char *list;
    REQUIRE(!reprieve_list(".", &list));
    json_t *parsed = json_loads(list, 0, NULL);
    REQUIRE(json_array_size(parsed) == 1);
    json_decref(parsed);
    free(list);
    REQUIRE(!rp_verify(".", (rp_choice){REPRIEVE_NEWEST, NULL}, (rp_progress){0}, ignore_verdict,
                       NULL));
}

static char *seal(json_t *content)
{
    json_object_del(content, "crc32c");
    char *text = json_dumps(content, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(17));
    json_object_set_new(content, "crc32c", json_sprintf("%08x", rp_crc(0, text, strlen(text))));
    free(text);
    return json_dumps(content, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const char empty[RP_BLOCK];
    put_file(rp_shard_name(0).text, empty, sizeof empty);
    read_manifest(bytes, size);
    json_t *content = json_loadb((const char *)bytes, size, JSON_ALLOW_NUL, NULL);
    if (json_is_object(content)) {
        char *sealed = seal(content);
        read_manifest(sealed, strlen(sealed));
        free(sealed);
    }
    json_decref(content);
    return 0;
}
