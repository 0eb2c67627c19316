#include "extension.h"

static struct {
    const char *name;
    reprieve_status status;
    PyObject **builtin;
    const char *doc;
    PyObject *type;
} errors[] = {
    {"UsageError", REPRIEVE_ERR_USAGE, &PyExc_ValueError, "A bad argument, or a call out of order.",
     NULL},
    {"SettingError", REPRIEVE_ERR_SETTING, &PyExc_ValueError, "A bad setting.", NULL},
    {"StorageError", REPRIEVE_ERR_SYSTEM, &PyExc_OSError, "The system refused.", NULL},
    {"DamagedError", REPRIEVE_ERR_DAMAGED, NULL, "Stored bytes are missing or altered.", NULL},
    {"MismatchError", REPRIEVE_ERR_MISMATCH, NULL, "The checkpoint is of something else.", NULL},
    {"OwnedError", REPRIEVE_ERR_OWNED, NULL, "Another run owns the directory.", NULL},
    {"PeerError", REPRIEVE_ERR_PEER, NULL, "Another rank is missing or has failed.", NULL},
    {"GpuError", REPRIEVE_ERR_GPU, NULL, "No driver or NCCL, or the device has failed.", NULL},
    {"LeaseError", REPRIEVE_ERR_LEASE, NULL, "A semaphore is closed or out of reach.", NULL},
    {"FetchTimeout", REPRIEVE_ERR_TIMEOUT, &PyExc_TimeoutError, "Every try timed out.", NULL},
};
#define ERROR_COUNT (sizeof errors / sizeof *errors)

static PyObject *base_error;
static PyObject *stopped;
static _Thread_local struct {
    PyObject *type, *value, *traceback;
} put_aside;

static PyObject *add_type(PyObject *module, const char *name, const char *doc, PyObject *bases)
{
    char full_name[64];
    PyOS_snprintf(full_name, sizeof full_name, "reprieve.%s", name);
    PyObject *type = bases ? PyErr_NewExceptionWithDoc(full_name, doc, bases, NULL) : NULL;
    return type && !PyModule_AddObjectRef(module, name, type) ? type : NULL;
}

int rp_py_add_errors(PyObject *module)
{
    base_error = add_type(module, "Error", "Any failure of Reprieve's.", PyExc_RuntimeError);
    if (!base_error ||
        !(stopped = add_type(module, "Stopped", "All work is saved: exit.", PyExc_SystemExit)))
        return -1;
    for (size_t i = 0; i < ERROR_COUNT; i++) {
        /* OSError must come first, or its own constructor would not run. */
        PyObject *bases = errors[i].builtin ? PyTuple_Pack(2, *errors[i].builtin, base_error)
                                            : PyTuple_Pack(1, base_error);
        errors[i].type = add_type(module, errors[i].name, errors[i].doc, bases);
        Py_XDECREF(bases);
        if (!errors[i].type)
            return -1;
    }
    return 0;
}

static void raise_with(PyObject *type, PyObject *argument)
{
    if (argument)
        PyErr_SetObject(type, argument);
    Py_XDECREF(argument);
}

PyObject *rp_py_result(reprieve_status status)
{
    if (put_aside.type) {
        PyErr_Restore(put_aside.type, put_aside.value, put_aside.traceback);
        put_aside.type = NULL;
    } else if (status == REPRIEVE_STOPPED) {
        /* The program's SIGTERM handler is due. If it exits, it must not do so inside __exit__. */
        if (!PyErr_CheckSignals())
            raise_with(stopped, PyLong_FromLong(REPRIEVE_EXIT_STOPPED));
    } else if (status < 0) {
        PyObject *type = base_error;
        for (size_t i = 0; i < ERROR_COUNT; i++)
            if (errors[i].status == status)
                type = errors[i].type;
        const char *text = reprieve_error();
        raise_with(type, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));
    } else {
        Py_RETURN_NONE;
    }
    return NULL;
}

static void set_message(PyObject *text)
{
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    reprieve_fail(REPRIEVE_ERR_PROGRAM, bytes ? PyBytes_AsString(bytes) : NULL);
    PyErr_Clear();
    Py_XDECREF(bytes);
    Py_XDECREF(text);
}

/* Only the first exception is kept. */
static reprieve_status take_exception(reprieve_status status, bool keep)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    set_message(status == REPRIEVE_ERR_PROGRAM ? PyObject_Repr(value) : PyObject_Str(value));
    if (keep && !put_aside.type) {
        put_aside.type = type;
        put_aside.value = value;
        put_aside.traceback = traceback;
    } else {
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    return status;
}

static reprieve_status status_of(PyObject *result, bool keep_our_errors)
{
    if (result) {
        Py_DECREF(result);
        return REPRIEVE_OK;
    }
    for (size_t i = 0; i < ERROR_COUNT; i++)
        if (PyErr_ExceptionMatches(errors[i].type))
            return take_exception(errors[i].status,
                                  keep_our_errors && errors[i].status != REPRIEVE_ERR_SYSTEM);
    return take_exception(REPRIEVE_ERR_PROGRAM, true);
}

reprieve_status rp_py_reader_status(PyObject *result)
{
    return status_of(result, false);
}

reprieve_status rp_py_hook_status(PyObject *result)
{
    return status_of(result, true);
}

reprieve_status rp_py_source_status(void)
{
    bool timed_out = PyErr_ExceptionMatches(PyExc_TimeoutError);
    return take_exception(timed_out ? REPRIEVE_ERR_TIMEOUT : REPRIEVE_ERR_PROGRAM, !timed_out);
}
