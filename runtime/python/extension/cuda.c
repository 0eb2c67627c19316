/* Futures, callbacks and copies. The interpreter's lock is let go for every call to the driver. */
#include "extension.h"

#include <reprieve_cuda.h>
#include <stdatomic.h>

#define FUTURE "reprieve.future"
#define EXIT_PATIENCE_MS 2000

static atomic_bool is_exiting;
static atomic_bool is_calling;

static PyObject *resume(PyThreadState *state, reprieve_status status)
{
    PyEval_RestoreThread(state);
    return status < 0 ? rp_py_result(status) : PyLong_FromLong(status);
}

static int to_address(PyObject *number, void *address)
{
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static int to_future(PyObject *capsule, void *future)
{
    *(void **)future = PyCapsule_GetPointer(capsule, FUTURE);
    return !PyErr_Occurred();
}

static PyObject *py_check(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    PyThreadState *state = PyEval_SaveThread();
    return resume(state, reprieve_cuda_check());
}

static void call_function(PyObject *function, reprieve_status status)
{
    const char *text = reprieve_error();
    PyObject *failure = status ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                               : Py_NewRef(Py_None);
    PyObject *result = failure ? PyObject_CallFunctionObjArgs(function, failure, NULL) : NULL;
    if (!result)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    Py_XDECREF(failure);
    Py_DECREF(function);
}

static void on_stream(void *Py_UNUSED(stream), reprieve_status status, void *function)
{
    /* In this order, either py_stop_callbacks() sees this call, or this call sees the exit. */
    is_calling = true;
    if (!is_exiting) {
        PyGILState_STATE lock = PyGILState_Ensure();
        call_function(function, status);
        PyGILState_Release(lock);
    }
    is_calling = false;
}

/* Another thread must not ask for the lock of an interpreter that is being taken apart. */
static PyObject *py_stop_callbacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    is_exiting = true;
    PyThreadState *state = PyEval_SaveThread();
    /* The check fails in a forked child, where the flag is stale. */
    for (int ms = 0; ms < EXIT_PATIENCE_MS && is_calling && !reprieve_cuda_check(); ms++)
        usleep(1000);
    return resume(state, REPRIEVE_OK);
}

static PyObject *py_add_callback(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    void *stream;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "iO&O", &device, to_address, &stream, &function))
        return NULL;
    Py_INCREF(function);
    PyThreadState *state = PyEval_SaveThread();
    PyObject *result =
        resume(state, reprieve_cuda_add_callback(device, stream, on_stream, function));
    if (!result)
        Py_DECREF(function);
    return result;
}

static void free_future(PyObject *capsule)
{
    reprieve_future_free(PyCapsule_GetPointer(capsule, FUTURE));
}

static PyObject *py_done(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "iO&", &device, to_address, &stream))
        return NULL;
    reprieve_future *future;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_cuda_done(device, stream, &future);
    PyEval_RestoreThread(state);
    PyObject *capsule = status ? rp_py_result(status) : PyCapsule_New(future, FUTURE, free_future);
    if (!capsule)
        reprieve_future_free(future);
    return capsule;
}

static PyObject *py_wait(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    reprieve_future *future;
    long long timeout_ms;
    if (!PyArg_ParseTuple(arguments, "O&L", to_future, &future, &timeout_ms))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    return resume(state, timeout_ms ? reprieve_future_wait(future, timeout_ms)
                                    : reprieve_future_poll(future));
}

static PyObject *py_cancel(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_future *future;
    return to_future(capsule, &future) ? PyBool_FromLong(reprieve_future_cancel(future)) : NULL;
}

static PyObject *py_fileno(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    reprieve_future *future;
    if (!to_future(capsule, &future))
        return NULL;
    int fd;
    reprieve_status status = reprieve_future_fd(future, &fd);
    return status ? rp_py_result(status) : PyLong_FromLong(fd);
}

static PyObject *py_copy(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    void *stream, *to, *from;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "iO&O&O&n", &device, to_address, &stream, to_address, &to,
                          to_address, &from, &size))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    return resume(state, reprieve_cuda_copy(device, stream, to, from, (size_t)size));
}

static PyObject *py_address(PyObject *Py_UNUSED(module), PyObject *view)
{
    if (!PyMemoryView_Check(view))
        return PyErr_Format(PyExc_TypeError, "not a memoryview");
    Py_buffer buffer;
    if (PyObject_GetBuffer(view, &buffer, PyBUF_FULL_RO))
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(buffer.buf);
    PyBuffer_Release(&buffer);
    return address;
}

PyMethodDef rp_py_cuda_functions[] = {
    {"cuda_check", py_check, METH_NOARGS, NULL},
    {"cuda_add_callback", py_add_callback, METH_VARARGS, NULL},
    {"cuda_stop_callbacks", py_stop_callbacks, METH_NOARGS, NULL},
    {"cuda_done", py_done, METH_VARARGS, NULL},
    {"cuda_copy", py_copy, METH_VARARGS, NULL},
    {"future_wait", py_wait, METH_VARARGS, NULL},
    {"future_cancel", py_cancel, METH_O, NULL},
    {"future_fd", py_fileno, METH_O, NULL},
    {"view_address", py_address, METH_O, NULL},
    {0},
};
