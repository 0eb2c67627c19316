#include "sample.h"
#include "store/memory.h"

static reprieve_status add(const char *name, void *data, int dtype, size_t ndim,
                           const uint64_t *shape)
{
    sample state = sample_of_bytes(8, 1);
    reprieve_status status = rp_state_add(state.state, name, data, dtype, ndim, shape);
    /* A refusal must leave the state as it was. */
    if (status) {
        rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
        assert_holds(".", &shard, 8, 1);
    }
    sample_free(&state);
    return status;
}

START_TEST(names_that_could_not_be_stored_are_refused)
{
    static char long_name[5000];
    memset(long_name, 'x', sizeof long_name - 1);
    char byte;
    const char *cases[][2] = {{"bytes", "already registered"}, {"__metadata__", "reserved"},
                              {"caf\xe9", "not UTF-8"},        {"\xed\xa0\x80", "not UTF-8"},
                              {long_name, "too long"},         {NULL, "NULL"}};
    for (size_t i = 0; i < RP_COUNT(cases); i++)
        assert_fails(add(cases[i][0], &byte, REPRIEVE_U8, 0, NULL), REPRIEVE_ERR_USAGE,
                     cases[i][1]);
}
END_TEST

START_TEST(tensors_that_could_not_be_stored_are_refused)
{
    char byte;
    const uint64_t huge = UINT64_C(1) << 40;
    assert_fails(add("t", &byte, 15, 0, NULL), REPRIEVE_ERR_USAGE, "unknown type");
    assert_fails(add("t", &byte, -1, 0, NULL), REPRIEVE_ERR_USAGE, "unknown type");
    assert_fails(add("t", NULL, REPRIEVE_U8, 0, NULL), REPRIEVE_ERR_USAGE, "data is NULL");
    assert_fails(add("t", &byte, REPRIEVE_U8, 2, NULL), REPRIEVE_ERR_USAGE, "bad shape");
    assert_fails(add("t", &byte, REPRIEVE_U8, 65, (uint64_t[65]){0}), REPRIEVE_ERR_USAGE,
                 "bad shape");
    assert_fails(add("t", &byte, REPRIEVE_U8, 3, (uint64_t[]){0, huge, huge}), REPRIEVE_ERR_USAGE,
                 "overflows");
    assert_fails(add("t", &byte, REPRIEVE_U8, 1, (uint64_t[]){UINT64_MAX}), REPRIEVE_ERR_USAGE,
                 "overflows");
    assert_fails(add("t", &byte, REPRIEVE_F64, 2, (uint64_t[]){huge, 1000}), REPRIEVE_ERR_USAGE,
                 "too large for one safetensors file");
}
END_TEST

START_TEST(headroom_is_the_tightest_limit_above_the_process)
{
    shell("mkdir -p proc/self sys/fs/cgroup/job/task sys/fs/cgroup/memory/job/task");
    write_file("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n");
    ck_assert_uint_eq(rp_memory_headroom_under("."), 1024000);

    write_file("proc/self/cgroup", "0::/job/task\n");
    write_file("sys/fs/cgroup/job/task/memory.max", "max\n");
    write_file("sys/fs/cgroup/job/memory.max", "5000\n");
    write_file("sys/fs/cgroup/job/memory.current", "3000\n");
    write_file("sys/fs/cgroup/job/memory.stat", "anon 9\ninactive_file 400\nactive_file 100\n");
    ck_assert_uint_eq(rp_memory_headroom_under("."), 2500);
    write_file("sys/fs/cgroup/job/memory.high", "100\n");
    ck_assert_uint_eq(rp_memory_headroom_under("."), 0);

    write_file("proc/self/cgroup", "5:cpuset:/other\n4:memory:/job/task\n");
    write_file("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n");
    write_file("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1000\n");
    ck_assert_uint_eq(rp_memory_headroom_under("."), 6000);

    ck_assert_uint_gt(rp_memory_headroom(), MIB);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, names_that_could_not_be_stored_are_refused);
    tcase_add_test(tests, tensors_that_could_not_be_stored_are_refused);
    tcase_add_test(tests, headroom_is_the_tightest_limit_above_the_process);
}
