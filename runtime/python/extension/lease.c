/* Semaphores. The interpreter's lock is let go for every call that may ask a server. */
#include "extension.h"

#include <reprieve_lease.h>

#define SEMAPHORE "reprieve.semaphore"

static int to_semaphore(PyObject *capsule, void *semaphore)
{
    return !!(*(void **)semaphore = PyCapsule_GetPointer(capsule, SEMAPHORE));
}

static void free_semaphore(PyObject *capsule)
{
    reprieve_semaphore *semaphore = PyCapsule_GetPointer(capsule, SEMAPHORE);
    PyThreadState *state = PyEval_SaveThread();
    reprieve_semaphore_free(semaphore);
    PyEval_RestoreThread(state);
}

static PyObject *wrap(reprieve_status status, reprieve_semaphore *semaphore)
{
    PyObject *capsule =
        status ? rp_py_result(status) : PyCapsule_New(semaphore, SEMAPHORE, free_semaphore);
    if (!capsule) {
        reprieve_semaphore_free(semaphore);
        return NULL;
    }
    return Py_BuildValue("NsIy", capsule, reprieve_semaphore_name(semaphore),
                         reprieve_semaphore_limit(semaphore), reprieve_semaphore_place(semaphore));
}

static PyObject *py_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name, *url;
    unsigned limit;
    long long timeout_ms;
    if (!PyArg_ParseTuple(arguments, "zIzL", &name, &limit, &url, &timeout_ms))
        return NULL;
    reprieve_semaphore *semaphore;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_semaphore_open(&semaphore, name, limit, url, timeout_ms);
    PyEval_RestoreThread(state);
    return wrap(status, semaphore);
}

static PyObject *py_import(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *bytes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &bytes, &size))
        return NULL;
    reprieve_semaphore *semaphore;
    reprieve_status status = reprieve_semaphore_import(&semaphore, bytes, (size_t)size);
    return wrap(status, semaphore);
}

static PyObject *take_bytes(reprieve_status status, char *bytes, size_t size)
{
    if (status)
        return rp_py_result(status);
    PyObject *result = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    free(bytes);
    return result;
}

static PyObject *py_export(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_semaphore *semaphore;
    if (!to_semaphore(capsule, &semaphore))
        return NULL;
    void *bytes = NULL;
    size_t size = 0;
    reprieve_status status = reprieve_semaphore_export(semaphore, &bytes, &size);
    return take_bytes(status, bytes, size);
}

typedef struct {
    PyThreadState *released;
    PyObject *cancelled;
} waiter;

static bool should_give_up(void *argument)
{
    waiter *self = argument;
    PyEval_RestoreThread(self->released);
    bool give_up = PyErr_CheckSignals() || PyObject_IsTrue(self->cancelled);
    self->released = PyEval_SaveThread();
    return give_up;
}

static PyObject *py_acquire(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule;
    reprieve_semaphore *semaphore;
    long long timeout_ms;
    waiter self;
    if (!PyArg_ParseTuple(arguments, "OLO", &capsule, &timeout_ms, &self.cancelled) ||
        !to_semaphore(capsule, &semaphore))
        return NULL;
    uint64_t token = 0;
    self.released = PyEval_SaveThread();
    reprieve_status status =
        reprieve_semaphore_acquire_unless(semaphore, timeout_ms, should_give_up, &self, &token);
    PyEval_RestoreThread(self.released);
    /* Ctrl-C may have come with the lease. Raised after our return, it would leave that held. */
    if (!status && PyErr_CheckSignals())
        reprieve_semaphore_release(semaphore, token);
    if (PyErr_Occurred())
        return NULL;
    if (status < 0)
        return rp_py_result(status);
    if (!status)
        Py_INCREF(capsule); /* until the release: losing the object must not end the lease */
    return PyLong_FromUnsignedLongLong(token);
}

static PyObject *py_release(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule;
    reprieve_semaphore *semaphore;
    unsigned long long token;
    if (!PyArg_ParseTuple(arguments, "OK", &capsule, &token) || !to_semaphore(capsule, &semaphore))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_semaphore_release(semaphore, token);
    PyEval_RestoreThread(state);
    if (status && status != REPRIEVE_ERR_LEASE)
        return rp_py_result(status);
    Py_DECREF(capsule);
    return PyBool_FromLong(!status);
}

static PyObject *py_token(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_semaphore *semaphore;
    return to_semaphore(capsule, &semaphore)
               ? PyLong_FromUnsignedLongLong(reprieve_semaphore_token(semaphore))
               : NULL;
}

static PyObject *py_is_sound(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    reprieve_semaphore *semaphore;
    unsigned long long token;
    return PyArg_ParseTuple(arguments, "O&K", to_semaphore, &semaphore, &token)
               ? PyBool_FromLong(!reprieve_semaphore_check(semaphore, token))
               : NULL;
}

static PyObject *py_held(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_semaphore *semaphore;
    if (!to_semaphore(capsule, &semaphore))
        return NULL;
    uint32_t held;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_semaphore_held(semaphore, &held);
    PyEval_RestoreThread(state);
    return status ? rp_py_result(status) : PyLong_FromUnsignedLong(held);
}

static PyObject *py_metrics(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_semaphore *semaphore;
    if (!to_semaphore(capsule, &semaphore))
        return NULL;
    char *json;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_semaphore_metrics(semaphore, &json);
    PyEval_RestoreThread(state);
    return take_bytes(status, json, status ? 0 : strlen(json));
}

static PyObject *py_close(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_semaphore *semaphore;
    if (!to_semaphore(capsule, &semaphore))
        return NULL;
    uint32_t holders, waiters;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_semaphore_close(semaphore, &holders, &waiters);
    PyEval_RestoreThread(state);
    return status ? rp_py_result(status) : Py_BuildValue("II", holders, waiters);
}

static PyObject *py_duration(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *text;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    int64_t ms;
    return PyLong_FromLongLong(reprieve_parse_duration(text, &ms) ? -1 : ms);
}

PyMethodDef rp_py_lease_functions[] = {
    {"semaphore_open", py_open, METH_VARARGS, NULL},
    {"semaphore_import", py_import, METH_VARARGS, NULL},
    {"semaphore_export", py_export, METH_O, NULL},
    {"semaphore_acquire", py_acquire, METH_VARARGS, NULL},
    {"semaphore_release", py_release, METH_VARARGS, NULL},
    {"semaphore_token", py_token, METH_O, NULL},
    {"semaphore_is_sound", py_is_sound, METH_VARARGS, NULL},
    {"semaphore_held", py_held, METH_O, NULL},
    {"semaphore_metrics", py_metrics, METH_O, NULL},
    {"semaphore_close", py_close, METH_O, NULL},
    {"duration_ms", py_duration, METH_VARARGS, NULL},
    {0},
};
