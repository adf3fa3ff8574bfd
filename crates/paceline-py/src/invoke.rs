//! Running Python code from Rust. Every such call goes through here.
//!
//! Before 3.14, a daemon thread that wants the GIL while the interpreter is exiting is ended with
//! `pthread_exit`. That unwinds through our frames, which would free Python objects without the GIL and crash.
//! So the innermost frame stops the thread for good, as Python 3.14 does itself.

use std::hint::black_box;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{BoundObject, ffi};

type Object = *mut ffi::PyObject;
type Declared = unsafe extern "C" fn(Object, Object) -> Object;
type Unwinding = unsafe extern "C-unwind" fn(Object, Object) -> Object;

struct StopThread;

impl Drop for StopThread {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

#[allow(unsafe_code)]
pub(crate) fn call<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = callable.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?.into_bound();
    // SAFETY: the two types differ only in whether the function may unwind, which this one can. Hidden from
    // the optimiser, which would go by PyO3's declaration and remove the guard.
    let call = black_box(unsafe { std::mem::transmute::<Declared, Unwinding>(ffi::PyObject_CallObject) });
    let guard = StopThread;
    // SAFETY: the thread is attached, and both objects are alive, the second a tuple.
    let result = unsafe { call(callable.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(guard);
    // SAFETY: the result is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

pub(crate) trait Invoke<'py> {
    /// Calls the attribute `name`.
    fn invoke(
        &self,
        name: impl IntoPyObject<'py, Target = PyString>,
        arguments: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>>;
}

impl<'py> Invoke<'py> for Bound<'py, PyAny> {
    fn invoke(
        &self,
        name: impl IntoPyObject<'py, Target = PyString>,
        arguments: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call(&self.getattr(name)?, arguments)
    }
}

pub(crate) fn import<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    // With any names to take from it, this returns the module itself and not its package.
    py.import("builtins")?.into_any().invoke("__import__", (name, py.None(), py.None(), ("__name__",)))
}

/// `str(object)`.
pub(crate) fn text<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyString>> {
    match object.cast::<PyString>() {
        Ok(text) => Ok(text.clone()),
        Err(_) => Ok(call(object.py().get_type::<PyString>().as_any(), (object,))?.cast_into()?),
    }
}

/// `tuple(object)`.
pub(crate) fn items<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    Ok(call(object.py().get_type::<PyTuple>().as_any(), (object,))?.cast_into()?)
}
