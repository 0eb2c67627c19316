#include "extension.h"

PyMODINIT_FUNC PyInit__reprieve(void);

PyMODINIT_FUNC PyInit__reprieve(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reprieve", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && (rp_py_add_errors(module) || rp_py_add_loop(module) ||
                   PyModule_AddFunctions(module, rp_py_cuda_functions) ||
                   PyModule_AddFunctions(module, rp_py_lease_functions) ||
                   PyModule_AddFunctions(module, rp_py_run_functions) ||
                   PyModule_AddFunctions(module, rp_py_tensor_functions) ||
                   PyModule_AddFunctions(module, rp_py_tree_functions) ||
                   PyModule_AddStringConstant(module, "VERSION", reprieve_version())))
        Py_CLEAR(module);
    return module;
}
