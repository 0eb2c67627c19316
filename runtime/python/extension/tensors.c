/* Tensors on their way to and from the store. Each is a tuple; _reprieve.pyi has its fields. */
#include "extension.h"

#include <reprieve_cuda.h>
#include <sys/mman.h>

#define DIMENSIONS_MAX 64
#define HUGE_PAGE ((uintptr_t)2 << 20)
#define CAPSULE "reprieve_checkpoint"

enum {
    NAME,
    MEMORY,
    DTYPE,
    SHAPE,
    SHARING,
    FIELDS
};

typedef struct {
    const char *name;
    void *data;
    reprieve_dtype dtype;
    Py_ssize_t ndim;
    uint64_t shape[DIMENSIONS_MAX];
    bool replicated;
    bool is_part;
    uint64_t whole[DIMENSIONS_MAX];
    uint64_t offsets[DIMENSIONS_MAX];
    unsigned copy, copies;
} tensor;

/* Gives how many there are, or -1. */
static Py_ssize_t parse_numbers(PyObject *tuple, uint64_t numbers[DIMENSIONS_MAX])
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > DIMENSIONS_MAX) {
        rp_py_result(reprieve_fail(REPRIEVE_ERR_USAGE, "a tensor has over 64 dimensions"));
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        numbers[i] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(tuple, i));
    return PyErr_Occurred() ? -1 : count;
}

static bool parse_memory(PyObject *memory, void **data)
{
    if (PyLong_Check(memory)) {
        *data = PyLong_AsVoidPtr(memory);
        return true;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(memory, &view, PyBUF_SIMPLE))
        return false;
    *data = view.buf;
    PyBuffer_Release(&view);
    return true;
}

static bool parse_part(PyObject *sharing, tensor *parsed)
{
    PyObject *whole, *offsets;
    if (!PyArg_ParseTuple(sharing, "OOII", &whole, &offsets, &parsed->copy, &parsed->copies))
        return false;
    if (parse_numbers(whole, parsed->whole) == parsed->ndim &&
        parse_numbers(offsets, parsed->offsets) == parsed->ndim)
        return true;
    PyErr_SetString(PyExc_ValueError, "a part needs an offset and a size for each dimension");
    return false;
}

static bool parse(PyObject *fields, tensor *parsed)
{
    if (PyTuple_Size(fields) != FIELDS) {
        PyErr_SetString(PyExc_TypeError, "a tensor is a tuple of five");
        return false;
    }
    PyObject *sharing = PyTuple_GetItem(fields, SHARING);
    parsed->replicated = sharing == Py_True;
    parsed->is_part = PyTuple_Check(sharing);
    parsed->dtype = (reprieve_dtype)PyLong_AsLong(PyTuple_GetItem(fields, DTYPE));
    return (parsed->name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(fields, NAME), NULL)) &&
           parse_memory(PyTuple_GetItem(fields, MEMORY), &parsed->data) &&
           (parsed->ndim = parse_numbers(PyTuple_GetItem(fields, SHAPE), parsed->shape)) >= 0 &&
           (!parsed->is_part || parse_part(sharing, parsed));
}

static reprieve_status register_one(reprieve_run *run, const tensor *one)
{
    if (one->is_part)
        return reprieve_register_part(run, one->name, one->data, one->dtype, one->ndim, one->shape,
                                      one->whole, one->offsets, one->copy, one->copies);
    return (one->replicated ? reprieve_register_replicated : reprieve_register)(
        run, one->name, one->data, one->dtype, one->ndim, one->shape);
}

static PyObject *py_register(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list))
        return NULL;
    reprieve_status status = REPRIEVE_OK;
    tensor next;
    for (Py_ssize_t i = 0; !status && i < PyList_Size(list); i++) {
        if (!parse(PyList_GetItem(list, i), &next))
            return NULL;
        status = register_one(rp_py_run(), &next);
    }
    return rp_py_result(status);
}

static PyObject *py_use_stream(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    PyObject *handle;
    void *stream;
    unsigned long long spared;
    if (!PyArg_ParseTuple(arguments, "iO!K", &device, &PyLong_Type, &handle, &spared) ||
        !parse_memory(handle, &stream))
        return NULL;
    reprieve_run *run = rp_py_run();
    reprieve_spare_device_memory(run, spared);
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_use_stream(run, device, stream);
    PyEval_RestoreThread(state);
    return rp_py_result(status);
}

static int to_checkpoint(PyObject *capsule, reprieve_checkpoint **checkpoint)
{
    return (*checkpoint = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static PyObject *py_read(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    reprieve_checkpoint *checkpoint;
    unsigned rank;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O&IO!", to_checkpoint, &checkpoint, &rank, &PyList_Type,
                          &list))
        return NULL;
    reprieve_status status = REPRIEVE_OK;
    tensor next;
    for (Py_ssize_t i = 0; !status && i < PyList_Size(list); i++) {
        if (!parse(PyList_GetItem(list, i), &next))
            return NULL;
        status = reprieve_want(checkpoint, next.name, next.data, next.dtype, next.ndim, next.shape,
                               next.is_part ? next.whole : NULL, next.offsets);
    }
    PyThreadState *state = PyEval_SaveThread();
    if (!status)
        status = reprieve_read(checkpoint, rank);
    PyEval_RestoreThread(state);
    return rp_py_result(status);
}

static PyObject *py_describe(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    reprieve_checkpoint *checkpoint;
    unsigned rank;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O&Is", to_checkpoint, &checkpoint, &rank, &name))
        return NULL;
    reprieve_dtype dtype;
    size_t ndim;
    const uint64_t *numbers;
    reprieve_status status = reprieve_describe(checkpoint, rank, name, &dtype, &ndim, &numbers);
    if (status)
        return rp_py_result(status);
    PyObject *shape = PyTuple_New((Py_ssize_t)ndim);
    for (size_t i = 0; shape && i < ndim; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(shape, (Py_ssize_t)i, number))
            Py_CLEAR(shape);
    }
    return Py_BuildValue("iN", dtype, shape);
}

reprieve_status rp_py_read(void *function, reprieve_checkpoint *checkpoint)
{
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *capsule = PyCapsule_New(checkpoint, CAPSULE, NULL);
    reprieve_status status = rp_py_reader_status(PyObject_CallFunction(
        function, "OKI", capsule, (unsigned long long)reprieve_checkpoint_step(checkpoint),
        reprieve_checkpoint_world_size(checkpoint)));
    if (capsule)
        PyCapsule_SetName(capsule, "a checkpoint that is closed");
    Py_XDECREF(capsule);
    PyGILState_Release(lock);
    return status;
}

static PyObject *py_load(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *directory, *tag;
    long long step;
    PyObject *reader;
    if (!PyArg_ParseTuple(arguments, "yLzO", &directory, &step, &tag, &reader))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_load(directory, step, tag, rp_py_read, reader);
    PyEval_RestoreThread(state);
    return rp_py_result(status);
}

static PyObject *py_list(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *directory;
    if (!PyArg_ParseTuple(arguments, "y", &directory))
        return NULL;
    char *json;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = reprieve_list(directory, &json);
    PyEval_RestoreThread(state);
    PyObject *result = status ? rp_py_result(status) : PyUnicode_FromString(json);
    free(json);
    return result;
}

static PyObject *py_locate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *path;
    return PyArg_ParseTuple(arguments, "y", &path) ? PyBytes_FromString(reprieve_locate(path))
                                                   : NULL;
}

/* The first touch of small pages would take several times as long as the read. */
static PyObject *py_prefer_huge_pages(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *memory;
    Py_ssize_t size;
    void *data;
    if (!PyArg_ParseTuple(arguments, "On", &memory, &size) || !parse_memory(memory, &data))
        return NULL;
    Py_ssize_t skipped = (Py_ssize_t)(-(uintptr_t)data % HUGE_PAGE);
    if (size >= skipped + (Py_ssize_t)HUGE_PAGE)
        madvise((char *)data + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    Py_RETURN_NONE;
}

PyMethodDef rp_py_tensor_functions[] = {
    {"register", py_register, METH_VARARGS, NULL},
    {"use_stream", py_use_stream, METH_VARARGS, NULL},
    {"read", py_read, METH_VARARGS, NULL},
    {"describe", py_describe, METH_VARARGS, NULL},
    {"load", py_load, METH_VARARGS, NULL},
    {"list_json", py_list, METH_VARARGS, NULL},
    {"locate", py_locate, METH_VARARGS, NULL},
    {"prefer_huge_pages", py_prefer_huge_pages, METH_VARARGS, NULL},
    {0},
};
