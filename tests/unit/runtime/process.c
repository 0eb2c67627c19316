/* What is read from /proc. */
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "suite.h"

START_TEST(a_name_cannot_pass_for_the_fields_after_it)
{
    static const char name[] = ") R 1 (\n) 2 3";
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_NAME, name);
        _exit(7);
    }
    ck_assert(!waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    rp_process zombie = rp_process_of(child);
    ck_assert_str_eq(zombie.name, name);
    ck_assert(zombie.pid == child && zombie.parent == getpid());
    ck_assert(zombie.state == 'Z' && zombie.threads == 1);
    ck_assert_int_eq(zombie.wait_status, W_EXITCODE(7, 0));
    ck_assert_int_ge(zombie.birth, rp_own_process().birth);
    ck_assert_int_gt(rp_own_process().birth, 0);

    waitpid(child, NULL, 0);
    rp_process gone = rp_process_of(child);
    ck_assert(!gone.pid && !gone.parent && !gone.birth);
}
END_TEST

static bool has_pid(const rp_process *process, void *pid)
{
    return process->pid == *(pid_t *)pid;
}

START_TEST(a_process_has_ancestors_and_is_not_its_own)
{
    ck_assert(rp_search_ancestors(has_pid, &(pid_t){getppid()}));
    ck_assert(!rp_search_ancestors(has_pid, &(pid_t){getpid()}));
    pid_t grandparent = getppid(), child = check_fork();
    if (!child)
        _exit(!rp_search_ancestors(has_pid, &grandparent));
    int status;
    ck_assert(waitpid(child, &status, 0) == child && !status);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_name_cannot_pass_for_the_fields_after_it);
    tcase_add_test(tests, a_process_has_ancestors_and_is_not_its_own);
}
