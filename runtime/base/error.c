#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[RP_ERROR_MAX];

static const char *remedy_for(int number)
{
    switch (number) {
    case EACCES:
    case EPERM:
    case EROFS:
        return "; check the permissions, or choose a directory that you can write to";
    case ENOSPC:
    case EDQUOT:
        return "; free some space, or keep fewer checkpoints";
    case ENOTDIR:
        return "; choose a path that is not a file";
    case EMFILE:
        return "; raise the limit with ulimit -n";
    default:
        return "";
    }
}

static void set_error(bool with_errno, const char *format, va_list arguments)
{
    int number = errno;
    char text[RP_ERROR_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    if (with_errno) {
        size_t used = strlen(text);
        char reason[128];
        snprintf(text + used, sizeof text - used, ": %s%s",
                 strerror_r(number, reason, sizeof reason), remedy_for(number));
    }
    memcpy(last_error, text, sizeof text);
    errno = number;
}

void rp_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_error(false, format, arguments);
    va_end(arguments);
}

void rp_set_system_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_error(true, format, arguments);
    va_end(arguments);
}

const char *rp_error(void)
{
    return last_error;
}
