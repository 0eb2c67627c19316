/* The module _reprieve: reprieve.h for Python, call for call. _reprieve.pyi describes it. */
#ifndef RP_EXTENSION_H
#define RP_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <reprieve.h>
#include <stdlib.h>
#include <string.h>

/* Takes the reference. The old value is dropped last, since that may run any Python code. */
static inline void rp_py_replace(PyObject **place, PyObject *value)
{
    PyObject *old = *place;
    *place = value;
    Py_XDECREF(old);
}

/* cuda.c */
extern PyMethodDef rp_py_cuda_functions[];

/* errors.c */
int rp_py_add_errors(PyObject *module);
/* None, or NULL with the exception that a hook has put aside or that the status stands for. */
PyObject *rp_py_result(reprieve_status status);
/* Takes what a reader's Python function returned, and gives its status. Our own errors become
 * statuses again. Any other exception is put aside until the library has returned. */
reprieve_status rp_py_reader_status(PyObject *result);
/* The same for the run's hooks. The library trains on after a failed save, which suits only a
 * StorageError, so our other errors are put aside as well. */
reprieve_status rp_py_hook_status(PyObject *result);
/* The same for a source of data that has raised: only a TimeoutError becomes a status. */
reprieve_status rp_py_source_status(void);

/* lease.c */
extern PyMethodDef rp_py_lease_functions[];

/* loop.c */
int rp_py_add_loop(PyObject *module);

/* run.c */
extern PyMethodDef rp_py_run_functions[];
/* NULL unless one is open. */
reprieve_run *rp_py_run(void);

/* tensors.c */
extern PyMethodDef rp_py_tensor_functions[];
/* A reprieve_reader that calls the Python function given as its argument. */
reprieve_status rp_py_read(void *function, reprieve_checkpoint *checkpoint);

/* tree.c */
extern PyMethodDef rp_py_tree_functions[];

#endif
