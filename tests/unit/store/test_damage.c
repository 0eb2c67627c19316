#include <stdio.h>

#include "sample.h"
#include "store/copy.h"
#include "store/layout.h"

#define FILE_0 "rank-00000.safetensors"
#define MANIFEST "step-000000007/manifest.json"

static void assert_damaged(const rp_shard *shard, const sample *state, const char *how)
{
    assert_fails(load(".", shard, state->state), REPRIEVE_ERR_DAMAGED, how);
    assert_contains(rp_error(), FILE_0);
}

START_TEST(a_flip_in_any_byte_of_a_file_is_found)
{
    sample state = sample_of_bytes(100, 1);
    rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
    for (uint64_t at = 0; at < shard.size; at++) {
        flip_bit(FILE_0, at, at % 8);
        assert_damaged(&shard, &state, at < RP_BLOCK ? "header" : "fails its checksum");
        flip_bit(FILE_0, at, at % 8);
    }
    assert_holds(".", &shard, 100, 1);
    sample_free(&state);
}
END_TEST

START_TEST(a_flip_in_any_chunk_is_found_and_placed)
{
    sample state = sample_of_bytes(2 * RP_SPAN + 1, 1);
    rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
    for (uint64_t at = RP_BLOCK; at < shard.size; at += RP_CHUNK) {
        char place[32];
        RP_FORMAT(place, "at byte %llu", (unsigned long long)at);
        flip_bit(FILE_0, at, 0);
        drop_from_cache(FILE_0);
        assert_damaged(&shard, &state, place);
        flip_bit(FILE_0, at, 0);
    }
    sample_free(&state);
}
END_TEST

START_TEST(a_cut_grown_swapped_or_missing_file_is_damage)
{
    const char *cases[][2] = {
        {"truncate -s -1 " FILE_0, "4195 bytes instead of 4196"},
        {"truncate -s 0 " FILE_0, "0 bytes instead"},
        {"echo >>" FILE_0, "4197 bytes instead"},
        {"mv rank-00001.safetensors " FILE_0, "fails its checksum"},
        {"rm " FILE_0, "is missing"},
        {"rm " FILE_0 "; mkdir " FILE_0, "not a plain file"},
        {"rm " FILE_0 "; mkfifo " FILE_0, "not a plain file"},
    };
    sample state = sample_of_bytes(100, 1);
    sample other = sample_of_bytes(100, 2);
    save(other.state, ".", 1, SNAPSHOT);
    for (size_t i = 0; i < RP_COUNT(cases); i++) {
        rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
        shell(cases[i][0]);
        assert_damaged(&shard, &state, cases[i][1]);
        remove(FILE_0);
    }
    sample_free(&state);
    sample_free(&other);
}
END_TEST

START_TEST(a_read_error_is_not_damage)
{
    sample state = sample_of_bytes(100, 1);
    rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
    inject("FAULT_FAIL_READ_WHILE", ".");
    inject("FAULT_ERRNO", "5");
    assert_fails(load(".", &shard, state.state), REPRIEVE_ERR_SYSTEM, "Input/output");
    sample_free(&state);
}
END_TEST

static sample two_tensors(uint64_t seed)
{
    sample made = sample_new(24, seed);
    sample_add(&made, "a", REPRIEVE_F32, 4, 4);
    sample_add(&made, "b", REPRIEVE_U8, 1, 8);
    return made;
}

START_TEST(a_wrong_header_with_a_right_checksum_never_gives_wrong_data)
{
    sample expected = two_tensors(1);
    sample loaded = two_tensors(0);
    rp_shard shard = save(expected.state, ".", 0, SNAPSHOT);
    int refused = 0;
    for (int bit = 0; bit < 8 * 220; bit++) {
        flip_bit(FILE_0, bit / 8, bit % 8);
        shard.header_crc = rp_crc(0, read_file(FILE_0), RP_BLOCK);
        memset(loaded.bytes, 0, loaded.size);
        reprieve_status status = load(".", &shard, loaded.state);
        refused += status == REPRIEVE_ERR_DAMAGED || status == REPRIEVE_ERR_MISMATCH;
        ck_assert(status || !memcmp(expected.bytes, loaded.bytes, loaded.size));
        flip_bit(FILE_0, bit / 8, bit % 8);
    }
    ck_assert_int_gt(refused, 8 * 200);
    sample_free(&expected);
    sample_free(&loaded);
}
END_TEST

START_TEST(a_mismatch_names_each_difference_and_touches_nothing)
{
    sample saved = two_tensors(1);
    saved.used = 0;
    sample_add(&saved, "old", REPRIEVE_U8, 1, 1);
    sample_add(&saved, "same", REPRIEVE_U8, 1, 1);
    rp_shard shard = save(saved.state, ".", 0, SNAPSHOT);

    sample other = sample_new(64, 0);
    sample_add(&other, "same", REPRIEVE_U8, 1, 1);
    sample_add(&other, "new", REPRIEVE_U8, 1, 1);
    sample_add(&other, "b", REPRIEVE_I8, 1, 8);
    assert_ok(
        rp_state_add(other.state, "a", other.bytes + 16, REPRIEVE_F32, 2, (uint64_t[]){2, 2}));
    assert_fails(load(".", &shard, other.state), REPRIEVE_ERR_MISMATCH,
                 "\"new\" is missing from the checkpoint; "
                 "\"b\" has type U8 in the checkpoint and I8 in the program; "
                 "\"a\" has shape [4] in the checkpoint and [2, 2] in the program; "
                 "\"old\" is extra: only the checkpoint has it; use the state");
    ck_assert_mem_eq(other.bytes, (char[64]){0}, 64);

    for (int i = 0; i < 1000; i++) {
        char name[16];
        RP_FORMAT(name, "t%d", i);
        sample_add(&other, name, REPRIEVE_U8, 1, 0);
    }
    assert_fails(load(".", &shard, other.state), REPRIEVE_ERR_MISMATCH,
                 " more; use the state that was saved, or start afresh in another directory");
    sample_free(&saved);
    sample_free(&other);
}
END_TEST

static void commit_seven(void)
{
    rp_owner *owner = claim_here();
    commit_step(owner, 7, "");
    rp_owner_release(owner);
}

START_TEST(a_flip_in_any_bit_of_a_manifest_is_damage)
{
    commit_seven();
    size_t bits = 8 * strlen(read_file(MANIFEST));
    for (size_t bit = 0; bit < bits; bit++) {
        flip_bit(MANIFEST, bit / 8, bit % 8);
        ck_assert_msg(strstr(catalog_names(), "(damaged)"), "missed in %s", read_file(MANIFEST));
        flip_bit(MANIFEST, bit / 8, bit % 8);
    }
    ck_assert_uint_eq(assert_all_whole(), 7);
}
END_TEST

START_TEST(a_manifest_of_any_other_bytes_is_damage)
{
    const char *cases[] = {
        ": >",
        "echo [] >",
        "echo {} >",
        "mkfifo ",
        "mkdir ",
        "truncate -s 1T ",
        "ln -s /dev/zero ",
        "ln -s manifest.json ",
        "true ",
        "yes [ | head -99999 >",
    };
    commit_seven();
    for (size_t i = 0; i < RP_COUNT(cases); i++) {
        remove(MANIFEST);
        char command[128];
        RP_FORMAT(command, "%s" MANIFEST, cases[i]);
        shell(command);
        ck_assert_str_eq(catalog_names(), "step-000000007(damaged)");
    }
}
END_TEST

START_TEST(a_reformatted_manifest_still_reads)
{
    commit_seven();
    json_t *content = json_load_file(MANIFEST, 0, NULL);
    ck_assert(!json_dump_file(content, MANIFEST, JSON_INDENT(8) | JSON_SORT_KEYS));
    json_decref(content);
    shell("sed -i 's/$/\\r/' " MANIFEST);
    ck_assert_uint_eq(assert_all_whole(), 7);
}
END_TEST

START_TEST(a_later_format_says_to_upgrade)
{
    commit_seven();
    write_file(MANIFEST, "{\"format\": 2, \"blake3\": \"5f\"}");
    rp_catalog catalog;
    assert_fails(rp_catalog_read(here(), &catalog), REPRIEVE_ERR_MISMATCH, "upgrade reprieve");
}
END_TEST

/* Made from docs/format.md, without our writer. If this fails, stored checkpoints no longer load.
 */
START_TEST(a_manifest_of_the_first_format_reads)
{
    mkdir("step-000000007", 0777);
    write_file(MANIFEST, "{\"format\": 1, \"name\": \"step-000000007\", \"sequence\": 3, \"step\": "
                         "7, \"time_ms\": 1700000000000, \"run_ms\": 9000, \"ranks\": 1, "
                         "\"finished\": true, \"tag\": \"b\\u00e9st\", \"notes\": {\"rate\": 0.1}, "
                         "\"files\": [{\"name\": \"rank-00000.safetensors\", \"size\": 4105, "
                         "\"header_crc32c\": \"0badf00d\"}], \"crc32c\": \"f6e6ae07\"}");
    rp_catalog catalog;
    assert_ok(rp_catalog_read(here(), &catalog));
    ck_assert_pstr_eq(catalog.commits->damage, NULL);
    const rp_manifest *found = &catalog.commits->manifest;
    ck_assert(found->sequence == 3 && found->step == 7 && found->time_ms == 1700000000000);
    ck_assert(found->run_ms == 9000 && found->ranks == 1 && found->finished);
    ck_assert(found->shards->size == 4105 && found->shards->header_crc == 0x0badf00d);
    ck_assert_str_eq(found->tag, "b\xc3\xa9st");
    ck_assert_double_eq(json_real_value(json_object_get(found->notes, "rate")), 0.1);
    rp_catalog_free(&catalog);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_flip_in_any_byte_of_a_file_is_found);
    tcase_add_test(tests, a_flip_in_any_chunk_is_found_and_placed);
    tcase_add_test(tests, a_cut_grown_swapped_or_missing_file_is_damage);
    tcase_add_test(tests, a_read_error_is_not_damage);
    tcase_add_test(tests, a_wrong_header_with_a_right_checksum_never_gives_wrong_data);
    tcase_add_test(tests, a_mismatch_names_each_difference_and_touches_nothing);
    tcase_add_test(tests, a_flip_in_any_bit_of_a_manifest_is_damage);
    tcase_add_test(tests, a_manifest_of_any_other_bytes_is_damage);
    tcase_add_test(tests, a_reformatted_manifest_still_reads);
    tcase_add_test(tests, a_later_format_says_to_upgrade);
    tcase_add_test(tests, a_manifest_of_the_first_format_reads);
}
